//! The few driver calls that an operator makes. None takes a lock of ours once its kernel has been compiled.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::driver::sys;

use super::Gpu;
use super::device::Device;
use crate::{Error, Result};

/// One file of PTX.
pub(crate) struct Module {
    pub ptx: &'static str,
}

/// While this lives, the GPU's context is current on this thread.
pub(crate) struct Context<'a> {
    pub gpu: &'a Gpu,
    device: &'static Device,
    previous: sys::CUcontext,
}

impl<'a> Context<'a> {
    pub fn enter(gpu: &'a Gpu) -> Result<Self> {
        let device = Device::get(gpu.ordinal)?;
        let primary = device.primary_context;
        if gpu.host.cudarc_stream().is_some_and(|stream| stream.context().cu_ctx() as usize != primary) {
            return Err(Error::device("the stream must belong to its device's primary context"));
        }
        let mut previous = null_mut();
        // SAFETY: it writes one handle.
        unsafe { (device.api.get_context)(&mut previous) }.or_failed_to("get the context")?;
        // SAFETY: the context is retained.
        unsafe { (device.api.set_context)(primary as sys::CUcontext) }.or_failed_to("set the context")?;
        Ok(Self { gpu, device, previous })
    }

    fn stream(&self) -> sys::CUstream {
        self.gpu.stream as sys::CUstream
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `parameter` must be the struct that the kernel takes. With it and with this grid, the kernel must touch only memory
    /// on this GPU that the caller may read, or write, until the stream gets to it. That holds for the elements of a
    /// view, and for a [`Buffer`](super::Buffer) that is alive now, since both are released in the stream's order.
    pub unsafe fn launch<P: bytemuck::Pod>(
        &self,
        module: &Module,
        name: &str,
        blocks: usize,
        threads: usize,
        parameter: &P,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let Ok(blocks) = i32::try_from(blocks) else {
            return Err(Error::device(format!("the tensors are too large for one launch of {name}")));
        };
        let kernel = self.device.kernel(module.ptx, name)?;
        assert_eq!(kernel.parameter_bytes, size_of::<P>(), "{name} takes another parameter than Rust passes");
        let (function, blocks, threads) = (kernel.function as sys::CUfunction, blocks as u32, threads as u32);
        let parameters = &mut std::ptr::from_ref(parameter).cast_mut().cast();
        // SAFETY: the parameter has the size that the PTX declares, the driver only reads it, and the caller vouches
        // for what it points to.
        unsafe {
            (self.device.api.launch)(function, blocks, 1, 1, threads, 1, 1, 0, self.stream(), parameters, null_mut())
        }
        .or_failed_to(format_args!("launch {name}"))
    }

    /// # Safety
    /// The caller must be free to write these bytes, as for [`Self::launch`].
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (self.device.api.fill)(address, 0, bytes, self.stream()) }.or_failed_to("clear memory")
    }

    /// # Safety
    /// The caller must be free to read `bytes` at `source` and to write them at `target`, as for [`Self::launch`].
    pub unsafe fn copy(&self, source: u64, target: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (self.device.api.copy)(target, source, bytes, self.stream()) }.or_failed_to("copy memory")
    }

    /// Waits for the stream.
    ///
    /// # Safety
    /// The caller must be free to read as much as `target` holds at `source`, as for [`Self::launch`].
    pub unsafe fn download<T: bytemuck::Pod>(&self, source: u64, target: &mut [T]) -> Result<()> {
        let (api, action) = (self.device.api, "finish the queued work");
        // SAFETY: the caller's promise, and the copy is over before `target` is given back.
        unsafe {
            (api.download)(target.as_mut_ptr().cast(), source, size_of_val(target), self.stream())
                .or_failed_to(action)?;
            (api.synchronize)(self.stream()).or_failed_to(action)
        }
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: it was current a moment ago, or is null, which unbinds. If this fails, there is nothing left to try.
        let _ = unsafe { (self.device.api.set_context)(self.previous) };
    }
}
