//! The GPU for Rust callers: cudarc's streams and buffers, and cuBLAS for matrix products.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};

use super::api::failure;
use super::{Buffer, Gpu, Host, Matrices};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Element, Error, Readable, Result, View, ViewMut};

struct Native {
    stream: Arc<CudaStream>,
    #[cfg(feature = "cublas")]
    blas: std::sync::Mutex<Option<super::blas::Blas>>,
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
        let (address, in_use) = buffer.device_ptr_mut(self.host.cudarc_stream().expect("only `new` is public"));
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
    fn cudarc_stream(&self) -> Option<&CudaStream> {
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
    unsafe fn matmul(&self, operands: [Matrices; 3], accumulate: bool) -> Result<()> {
        let mut blas = self.blas.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let blas = match &mut *blas {
            Some(blas) => blas,
            none => none.insert(super::blas::Blas::new(self.stream.clone())?),
        };
        // SAFETY: the caller's promise.
        unsafe { blas.matmul(operands, accumulate) }
    }
}
