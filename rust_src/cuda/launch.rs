//! What the operators' launch code shares.
#![allow(unsafe_code)]

pub(crate) use super::driver::{Context, Module};
pub(crate) use super::generated::{BLOCK, Tensor};
use super::{Buffer, Matrices, generated};
use crate::dtype::DType;
pub(crate) use crate::memory::product;
use crate::tensor::Layout;
use crate::{BoxFormat, Error, OverlapMetric, Result, View, ViewMut};

macro_rules! module {
    ($name:literal) => {
        $crate::cuda::launch::Module {
            ptx: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/ptx/", $name, ".ptx")),
        }
    };
}
pub(crate) use module;

pub(crate) const WARP: usize = 32;

/// What the kernels call `metric`.
pub(crate) fn metric_code(metric: OverlapMetric) -> u64 {
    match metric {
        OverlapMetric::Iou => generated::IOU,
        OverlapMetric::Ios => generated::IOS,
        OverlapMetric::Iof => generated::IOF,
        OverlapMetric::Giou => generated::GIOU,
        OverlapMetric::Diou => generated::DIOU,
        OverlapMetric::Ciou => generated::CIOU,
        OverlapMetric::ProbIou => generated::PROBIOU,
    }
}

/// What the kernels call `format`.
pub(crate) fn format_code(format: BoxFormat) -> u64 {
    match format {
        BoxFormat::Xyxy => generated::XYXY,
        BoxFormat::Xywh => generated::XYWH,
        BoxFormat::Cxcywh => generated::CXCYWH,
    }
}

/// What the kernels call `dtype`.
pub(crate) fn dtype_code(dtype: DType) -> u64 {
    match dtype {
        DType::F16 => generated::F16,
        DType::BF16 => generated::BF16,
        DType::F32 => generated::F32,
        DType::F64 => generated::F64,
        DType::I8 => generated::I8,
        DType::I16 => generated::I16,
        DType::I32 => generated::I32,
        DType::I64 => generated::I64,
        DType::U8 => generated::U8,
        DType::Bool => generated::BOOL,
        DType::U16 => generated::U16,
        DType::U32 => generated::U32,
        DType::U64 => generated::U64,
    }
}

impl Tensor {
    /// For at most four axes.
    pub fn new(data: u64, layout: &Layout) -> Self {
        let (shape, mut strides) = (layout.shape(), [0; 4]);
        for (axis, &stride) in layout.strides().iter().enumerate().filter(|&(axis, _)| shape[axis] > 1) {
            strides[axis] = stride as u64;
        }
        let has_quads = strides[1] == 1
            && shape[1].is_multiple_of(4)
            && data.is_multiple_of(4 * layout.dtype.size() as u64)
            && [0, 2, 3].iter().all(|&axis| strides[axis].is_multiple_of(4));
        Self { data, dtype: dtype_code(layout.dtype), strides, has_quads: has_quads.into() }
    }

    /// Describes working memory that holds `shape` with axis 1 last.
    pub fn channels_last(data: u64, dtype: DType, shape: [usize; 4]) -> Result<Self> {
        let [_, channels, rows, columns] = shape;
        let strides = [product([channels, rows, columns]), 1, product([channels, columns]), channels];
        Ok(Self::new(data, &Layout::new("input", dtype, &shape, Some(&strides))?))
    }

    /// Takes back the promise of quads, unless the kernel's runs of four are those that it was made for.
    pub fn with_quads_if(self, runs_are_quads: bool) -> Self {
        Self { has_quads: self.has_quads & u64::from(runs_are_quads), ..self }
    }
}

impl From<View<'_>> for Tensor {
    fn from(view: View) -> Self {
        Self::new(view.as_ptr() as u64, view.layout())
    }
}

impl From<ViewMut<'_>> for Tensor {
    fn from(mut view: ViewMut) -> Self {
        Self::new(view.as_mut_ptr() as u64, view.layout())
    }
}

/// The variant of a `FOR_EACH_ACCESS` kernel for tensors of these dtypes.
pub(crate) fn for_access(kernel: &str, dtypes: impl IntoIterator<Item = DType>) -> String {
    let suffix = match dtypes.into_iter().reduce(|a, b| if a == b { a } else { DType::F64 }) {
        Some(DType::F32) => "f32",
        Some(DType::F16) => "f16",
        Some(DType::BF16) => "bf16",
        _ => "any",
    };
    format!("{kernel}_{suffix}")
}

/// The variant of a `FOR_EACH_REAL` kernel.
pub(crate) fn for_real(kernel: &str, dtype: DType) -> String {
    format!("{kernel}_{}", if dtype == DType::F64 { "f64" } else { "f32" })
}

/// Kernels count images and channels in 32 bits.
pub(crate) fn check_counts(argument: &'static str, layout: &Layout) -> Result<()> {
    if layout.shape().iter().any(|&size| size > i32::MAX as usize) {
        return Err(layout.wrong_shape(argument, "with every size below 2^31 on a GPU"));
    }
    Ok(())
}

impl Context<'_> {
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        if bytes > isize::MAX as usize {
            return Err(Error::OutOfMemory { bytes });
        }
        self.gpu.host.allocate(bytes.max(1))
    }

    /// One allocation for arrays of these `sizes` in bytes, and the address of each.
    pub fn allocate_each<const N: usize>(&self, sizes: [usize; N]) -> Result<(Buffer, [u64; N])> {
        let sizes = sizes.map(|bytes| bytes.checked_next_multiple_of(256).unwrap_or(usize::MAX));
        let buffer = self.allocate(sizes.into_iter().fold(0, usize::saturating_add))?;
        let mut end = buffer.address();
        let addresses = sizes.map(|bytes| {
            end += bytes as u64;
            end - bytes as u64
        });
        Ok((buffer, addresses))
    }

    pub fn allocate_zeroed(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.allocate(bytes)?;
        // SAFETY: that is the size of the new buffer.
        unsafe { self.zero(buffer.address(), bytes.max(1)) }?;
        Ok(buffer)
    }

    /// None of the matrices may be empty.
    pub fn matmul(&self, operands @ [a, b, c]: [Matrices; 3], accumulate: bool) -> Result<()> {
        let ([batch, rows, inner], [.., columns]) = (a.shape, b.shape);
        assert!(b.shape == [batch, inner, columns] && c.shape == [batch, rows, columns]);
        assert!(a.dtype == b.dtype && c.dtype == if a.dtype == DType::F64 { DType::F64 } else { DType::F32 });
        assert!(operands.iter().all(Matrices::fits));
        // SAFETY: the shapes and dtypes agree, and each operand fits its buffer.
        unsafe { self.gpu.host.matmul(operands, accumulate) }
    }

    pub fn is_deterministic(&self) -> Result<bool> {
        Ok(self.gpu.is_deterministic || self.gpu.host.wants_determinism()?)
    }
}
