//! The GPU for Rust callers: cudarc's streams and buffers, and cuBLAS for matrix products.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use super::driver::failure;
use super::{Buffer, Gpu, Host, Matrices};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Element, Error, Readable, Result, View, ViewMut};

struct Native {
    stream: Arc<CudaStream>,
    #[cfg(feature = "cublas")]
    blas: std::sync::Mutex<Option<cudarc::cublas::CudaBlas>>,
}

impl Gpu {
    /// Runs operators on `stream`, which must belong to a primary context, as those of `CudaContext::new` do.
    /// Deformable convolution also needs the feature `cublas`.
    pub fn new(stream: Arc<CudaStream>) -> Self {
        let (ordinal, handle) = (stream.context().ordinal(), stream.cu_stream() as usize);
        let host = Native {
            stream,
            #[cfg(feature = "cublas")]
            blas: Default::default(),
        };
        Self::hosted(ordinal, handle, Box::new(host))
    }

    /// Borrows a buffer for operators to read. It must belong to this GPU's stream.
    pub fn read<'a, T: Readable>(&'a self, buffer: &'a CudaSlice<T>) -> Reading<'a> {
        let (address, in_use) = buffer.device_ptr(buffer.stream());
        Reading(Borrowed::new::<T>(self, buffer.stream(), address, buffer.len(), in_use))
    }

    /// Borrows a buffer for an operator to write. It must belong to this GPU's stream.
    pub fn write<'a, T: Element>(&'a self, buffer: &'a mut CudaSlice<T>) -> Writing<'a> {
        let (stream, len) = (buffer.stream().clone(), buffer.len());
        let (address, in_use) = buffer.device_ptr_mut(self.host.native_stream().expect("only `new` is public"));
        Writing(Borrowed::new::<T>(self, &stream, address, len, in_use))
    }
}

struct Borrowed<'a> {
    gpu: &'a Gpu,
    address: u64,
    dtype: DType,
    len: usize,
    is_on_stream: bool,
    /// Tells cudarc, when dropped, that the work queued meanwhile uses the buffer.
    _in_use: SyncOnDrop<'a>,
}

impl<'a> Borrowed<'a> {
    fn new<T: Readable>(gpu: &'a Gpu, stream: &CudaStream, address: u64, len: usize, in_use: SyncOnDrop<'a>) -> Self {
        let is_on_stream = (stream.context().ordinal(), stream.cu_stream() as usize) == (gpu.ordinal, gpu.stream);
        Self { gpu, address, dtype: T::READ_AS, len, is_on_stream, _in_use: in_use }
    }

    fn layout(&self, shape: &[usize], strides: Option<&[usize]>) -> Result<Layout> {
        if !self.is_on_stream {
            return Err(Error::input("buffer", format!("one that belongs to {:?}", self.gpu), "one of another stream"));
        }
        Layout::within(self.dtype, self.len, shape, strides)
    }
}

/// A device buffer that is borrowed for reading, from [`Gpu::read`].
pub struct Reading<'a>(Borrowed<'a>);

/// A device buffer that is borrowed for writing, from [`Gpu::write`].
pub struct Writing<'a>(Borrowed<'a>);

impl Reading<'_> {
    /// As [`View::new`].
    pub fn view(&self, shape: &[usize]) -> Result<View<'_>> {
        self.view_as(self.0.layout(shape, None)?)
    }

    /// As [`View::with_strides`].
    pub fn view_with_strides(&self, shape: &[usize], strides: &[usize]) -> Result<View<'_>> {
        self.view_as(self.0.layout(shape, Some(strides))?)
    }

    fn view_as(&self, layout: Layout) -> Result<View<'_>> {
        // SAFETY: the layout lies within a buffer on that GPU, which is borrowed for as long as `self`.
        Ok(unsafe { View::from_raw(self.0.address as *const u8, layout, Some(self.0.gpu)) })
    }
}

impl Writing<'_> {
    /// As [`ViewMut::new`].
    pub fn view(&mut self, shape: &[usize]) -> Result<ViewMut<'_>> {
        self.view_as(self.0.layout(shape, None)?)
    }

    /// As [`ViewMut::with_strides`].
    pub fn view_with_strides(&mut self, shape: &[usize], strides: &[usize]) -> Result<ViewMut<'_>> {
        self.view_as(self.0.layout(shape, Some(strides))?)
    }

    fn view_as(&mut self, layout: Layout) -> Result<ViewMut<'_>> {
        // SAFETY: the layout lies within a buffer on that GPU, which is borrowed exclusively for as long as `self`.
        unsafe { ViewMut::from_raw(self.0.address as *mut u8, layout, Some(self.0.gpu)) }
    }
}

impl Host for Native {
    fn native_stream(&self) -> Option<&CudaStream> {
        Some(&self.stream)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        // SAFETY: the memory is never read on the host, and kernels write it before they read it.
        let slice = unsafe { self.stream.alloc::<u8>(bytes) }.map_err(failure("allocate working memory"))?;
        let address = slice.device_ptr(&self.stream).0;
        // SAFETY: the slice owns that memory.
        Ok(unsafe { Buffer::new(address, bytes, Box::new(slice)) })
    }

    fn multiplies(&self, half: DType) -> Result<bool> {
        // Older cards have no tensor cores for bfloat16.
        Ok(half == DType::F16 || self.stream.context().compute_capability().map_err(failure("query the GPU"))?.0 >= 8)
    }

    #[cfg(not(feature = "cublas"))]
    unsafe fn matmul(&self, _: [Matrices; 3], _: bool) -> Result<()> {
        Err(Error::device("deformable convolution on a GPU needs boxwood's feature `cublas`"))
    }

    #[cfg(feature = "cublas")]
    unsafe fn matmul(&self, [a, b, c]: [Matrices; 3], accumulate: bool) -> Result<()> {
        use cudarc::cublas::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
        use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cudarc::cublas::sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};
        use cudarc::cublas::{CudaBlas, result, sys};

        let failed = |error: result::CublasError| Error::device(format!("cuBLAS failed: {:?}", error.0));
        let mut blas = self.blas.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let handle = *match &mut *blas {
            Some(blas) => blas,
            // SAFETY: this loads the library, as any use of it must. Without asking first, cudarc would panic.
            None if !unsafe { sys::is_culib_present() } => return Err(Error::device("cuBLAS could not be loaded")),
            none => none.insert(CudaBlas::new(self.stream.clone()).map_err(failed)?),
        }
        .handle();
        // cuBLAS writes column by column.
        let [a, b, c] = if c.is_row_major { [b, a, c].map(Matrices::transposed) } else { [a, b, c] };
        let size = |size: usize| i32::try_from(size).map_err(|_| Error::device("a matrix is too large for cuBLAS"));
        let operation = |matrices: Matrices| if matrices.is_row_major { CUBLAS_OP_T } else { CUBLAS_OP_N };
        let address = |matrices: Matrices| matrices.buffer.address() + (matrices.start * matrices.dtype.size()) as u64;
        let kind = |matrices: Matrices| match matrices.dtype {
            DType::F16 => CUDA_R_16F,
            DType::BF16 => CUDA_R_16BF,
            DType::F64 => CUDA_R_64F,
            _ => CUDA_R_32F,
        };
        // The two scalars have the type of the sums.
        let (singles, doubles) = ([0f32, 1.0], [0f64, 1.0]);
        let is_double = c.dtype == DType::F64;
        let scalar = |is_one: bool| match usize::from(is_one) {
            nth if is_double => std::ptr::from_ref(&doubles[nth]).cast(),
            nth => std::ptr::from_ref(&singles[nth]).cast(),
        };
        // SAFETY: each operand fits its buffer, and the two scalars are read before the call returns.
        unsafe {
            result::gemm_strided_batched_ex(
                handle,
                operation(a),
                operation(b),
                size(c.shape[1])?,
                size(c.shape[2])?,
                size(a.shape[2])?,
                scalar(true),
                address(a) as _,
                kind(a),
                size(a.pitch)?,
                a.step as i64,
                address(b) as _,
                kind(b),
                size(b.pitch)?,
                b.step as i64,
                scalar(accumulate),
                address(c) as _,
                kind(c),
                size(c.pitch)?,
                c.step as i64,
                size(c.shape[0])?,
                if is_double { CUBLAS_COMPUTE_64F } else { CUBLAS_COMPUTE_32F },
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .map_err(failed)
    }
}
