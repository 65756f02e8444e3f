//! The operators on NVIDIA GPUs, through [`cudarc`].
//!
//! The functions are the ones that run on the CPU. Give them views of device buffers, and they queue their kernels on
//! the [`Gpu`]'s stream and return without waiting. Only NMS waits, for its result. A RoI with a bad image index gives
//! NaN instead of an error, since finding it would mean waiting.
//!
//! ```no_run
//! use boxwood::cuda::{Gpu, cudarc::driver::CudaContext};
//! use boxwood::{RoiAlignOptions, roi_align};
//!
//! let stream = CudaContext::new(0)?.default_stream();
//! let map = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
//! let boxes = stream.clone_htod(&[0.0f32, 0.0, 0.0, 2.0, 2.0])?;
//! let mut mean = stream.alloc_zeros::<f32>(1)?;
//!
//! let gpu = Gpu::new(stream.clone());
//! roi_align(
//!     gpu.read(&map).view(&[1, 1, 2, 2])?,
//!     gpu.read(&boxes).view(&[1, 5])?,
//!     &RoiAlignOptions::default().aligned(true),
//!     gpu.write(&mut mean).view(&[1, 1, 1, 1])?,
//! )?;
//! assert_eq!(stream.clone_dtoh(&mean)?, [2.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod driver;
pub(crate) mod elementwise;
pub(crate) mod launch;
mod native;
pub(crate) mod ranking;
pub(crate) mod sums;

use std::any::Any;

pub use cudarc;
pub use native::{Reading, Writing};

use crate::Result;

/// A stream of a GPU, on which operators run.
pub struct Gpu {
    ordinal: usize,
    stream: usize,
    host: Box<dyn Host>,
    is_deterministic: bool,
}

/// What the caller supplies, so that its allocator and its CUDA graphs see all that happens.
pub(crate) trait Host: Send + Sync {
    /// The stream, if it is cudarc's.
    fn native_stream(&self) -> Option<&cudarc::driver::CudaStream> {
        None
    }
    fn wants_determinism(&self) -> Result<bool> {
        Ok(false)
    }
    /// At least one byte of uninitialised memory, which is not reused before the work queued so far is done.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    /// `c = a b`, or with `accumulate`, `c += a b`. They are float64 if `double`, else float32.
    fn matmul(&self, operands: [Matrices; 3], double: bool, accumulate: bool) -> Result<()>;
}

/// Working memory on the device.
pub(crate) struct Buffer {
    pub address: u64,
    /// Frees it when dropped.
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    pub owner: Box<dyn Any + Send>,
}

/// A batch of matrices that fills a buffer, each row by row or column by column.
#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "python", feature = "cublas")), expect(dead_code))]
pub(crate) struct Matrices<'a> {
    pub buffer: &'a Buffer,
    /// Batch, rows, columns.
    pub shape: [usize; 3],
    pub is_row_major: bool,
}

impl Matrices<'_> {
    pub fn transposed(self) -> Self {
        let [batch, rows, columns] = self.shape;
        Self { shape: [batch, columns, rows], is_row_major: !self.is_row_major, ..self }
    }
}

impl Gpu {
    pub(crate) fn hosted(ordinal: usize, stream: usize, host: Box<dyn Host>) -> Self {
        Self { ordinal, stream, host, is_deterministic: false }
    }

    /// Whether [`deform_conv2d_backward`](crate::deform_conv2d_backward) must give the same bits on every run, which is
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
