//! A GPU, and what the program that hosts the operators supplies for it.
#![allow(unsafe_code)]

use std::any::Any;

use crate::Result;
use crate::dtype::DType;

/// A stream of a GPU, on which operators run.
pub struct Gpu {
    pub(crate) ordinal: usize,
    pub(crate) stream: usize,
    pub(crate) host: Box<dyn Host>,
    pub(crate) is_deterministic: bool,
}

/// What the caller supplies, so that its allocator and its CUDA graphs see all that happens.
pub(crate) trait Host: Send + Sync {
    /// The stream, if it is cudarc's.
    fn cudarc_stream(&self) -> Option<&cudarc::driver::CudaStream> {
        None
    }
    fn wants_determinism(&self) -> Result<bool> {
        Ok(false)
    }
    /// At least one byte of uninitialised memory, which is not reused before the work queued so far is done.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    /// Whether `matmul` takes factors of this half type.
    fn multiplies(&self, half: DType) -> Result<bool>;
    /// `c = a b`, or with `accumulate`, `c += a b`. The factors have one dtype. The sums and `c` are float64 if that is,
    /// and else float32.
    ///
    /// # Safety
    /// The shapes and dtypes must agree, and each operand must fit its buffer.
    unsafe fn matmul(&self, operands: [Matrices; 3], accumulate: bool) -> Result<()>;
}

/// Working memory on the device.
pub(crate) struct Buffer {
    address: u64,
    bytes: usize,
    /// Frees it when dropped.
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    pub owner: Box<dyn Any + Send>,
}

impl Buffer {
    /// # Safety
    /// There must be `bytes` of device memory at `address`, which nothing else uses for as long as `owner` lives.
    pub unsafe fn new(address: u64, bytes: usize, owner: Box<dyn Any + Send>) -> Self {
        Self { address, bytes, owner }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A batch of matrices in a buffer, each row by row or column by column. Distances are in elements.
#[derive(Clone, Copy)]
pub(crate) struct Matrices<'a> {
    pub buffer: &'a Buffer,
    pub dtype: DType,
    /// Batch, rows, columns.
    pub shape: [usize; 3],
    pub is_row_major: bool,
    /// Where the first matrix starts.
    pub start: usize,
    /// From one matrix to the next.
    pub step: usize,
    /// From one row to the next if `is_row_major`, else from one column to the next.
    pub pitch: usize,
}

impl<'a> Matrices<'a> {
    /// Row by row, with no gaps.
    pub fn dense(buffer: &'a Buffer, dtype: DType, shape: [usize; 3]) -> Self {
        Self { buffer, dtype, shape, is_row_major: true, start: 0, step: shape[1] * shape[2], pitch: shape[2] }
    }

    pub fn strides(&self) -> [usize; 3] {
        if self.is_row_major { [self.step, self.pitch, 1] } else { [self.step, 1, self.pitch] }
    }

    pub fn fits(&self) -> bool {
        let spans = self.shape.into_iter().zip(self.strides()).map(|(size, stride)| (size - 1).saturating_mul(stride));
        spans.fold(self.start, usize::saturating_add) < self.buffer.bytes() / self.dtype.size()
    }

    pub fn transposed(self) -> Self {
        let [batch, rows, columns] = self.shape;
        Self { shape: [batch, columns, rows], is_row_major: !self.is_row_major, ..self }
    }
}

impl Gpu {
    pub(crate) fn hosted(ordinal: usize, stream: usize, host: Box<dyn Host>) -> Self {
        Self { ordinal, stream, host, is_deterministic: false }
    }

    /// Whether [`deform_conv2d_backward`](crate::deform_conv2d_backward),
    /// [`ms_deform_attn_backward`](crate::ms_deform_attn_backward) and
    /// [`roi_align_rotated_backward`](crate::roi_align_rotated_backward) must give the same bits on every run, which is
    /// slower. Everything else always does.
    #[must_use]
    pub fn deterministic(self, is_deterministic: bool) -> Self {
        Self { is_deterministic, ..self }
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        (self.ordinal, self.stream) == (other.ordinal, other.stream)
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "cuda:{}", self.ordinal)?;
        if self.stream == 0 { Ok(()) } else { write!(formatter, " (stream {:#x})", self.stream) }
    }
}
