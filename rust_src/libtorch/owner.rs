//! References to torch's tensors, and what torch tells of them.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use super::shim::{Handle, returned, shim};
use crate::tensor::Layout;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Device {
    Cpu,
    Cuda(i32),
}

impl Device {
    /// torch's code for its type, and its index.
    pub fn codes(self) -> (i32, i32) {
        // SAFETY: these only return constants.
        unsafe {
            match self {
                Self::Cpu => ((shim().aoti_torch_device_type_cpu)(), -1),
                Self::Cuda(index) => ((shim().aoti_torch_device_type_cuda)(), index),
            }
        }
    }
}

/// A reference to a tensor, which keeps it alive.
pub(super) struct Owner(Handle);

// SAFETY: torch counts references atomically, and any thread may free a tensor.
unsafe impl Send for Owner {}

impl Owner {
    /// # Safety
    /// `handle` must be that of a tensor, and nothing else may delete it.
    pub unsafe fn new(handle: Handle) -> Self {
        Self(handle)
    }

    /// An uninitialised tensor from torch's allocator.
    pub fn allocate(layout: &Layout, device: Device) -> Result<Self> {
        let (shim, (kind, index)) = (shim(), device.codes());
        let (axes, dtype) = (layout.shape().len() as i64, shim.code(layout.dtype));
        let (shape, strides) = (layout.shape().as_ptr().cast(), layout.strides().as_ptr().cast());
        // SAFETY: a layout has a size and a stride for each axis, and those fit an `i64`.
        returned(|out| unsafe { (shim.aoti_torch_empty_strided)(axes, shape, strides, dtype, kind, index, out) })
            .map(Self)
    }

    /// Gives the tensor up to torch.
    pub fn into_handle(self) -> Handle {
        ManuallyDrop::new(self).0
    }

    pub fn handle(&self) -> Handle {
        self.0
    }

    pub fn is_defined(&self) -> Result<bool> {
        self.get(shim().aoti_torch_is_defined)
    }

    pub fn get<T: Default>(&self, getter: unsafe extern "C-unwind" fn(Handle, *mut T) -> i32) -> Result<T> {
        // SAFETY: the tensor is alive, and each function of this type in the shim takes a tensor and writes one `T`.
        returned(|out| unsafe { getter(self.0, out) })
    }

    pub fn device(&self, name: &'static str) -> Result<Device> {
        let kind = self.get(shim().aoti_torch_get_device_type)?;
        let devices = [Device::Cpu, Device::Cuda(self.get(shim().aoti_torch_get_device_index)?)];
        let device = devices.into_iter().find(|device| device.codes().0 == kind);
        device.ok_or_else(|| Error::input(name, "a tensor on the CPU or a CUDA device", format!("device type {kind}")))
    }

    pub fn layout(&self, name: &'static str) -> Result<Layout> {
        let (shim, code) = (shim(), self.get(shim().aoti_torch_get_dtype)?);
        let Some(dtype) = shim.dtype(code) else {
            let got = format!("another dtype, such as a complex or an 8-bit float one (ScalarType {code})");
            return Err(Error::input(name, "floats of 16 to 64 bits, or integers", got));
        };
        let axes = self.get(shim.aoti_torch_get_dim)? as usize;
        let [shape, strides] = [shim.aoti_torch_get_sizes, shim.aoti_torch_get_strides].map(|getter| {
            let start = self.get(getter)?;
            // SAFETY: the tensor holds a number for each axis there, and none is negative.
            Ok(if axes == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(start.cast::<usize>(), axes) } })
        });
        Layout::new(name, dtype, shape?, Some(strides?))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the handle is this owner's alone.
        unsafe { (shim().aoti_torch_delete_tensor_object)(self.0) };
    }
}
