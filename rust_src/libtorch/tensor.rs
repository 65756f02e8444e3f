//! torch's tensors as views, and new ones from its allocator.
//!
//! torch's dispatcher has resolved lazy negations and zeros by now, and sends only dense tensors to these kernels.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use super::cuda;
use super::shim::{Handle, check, returned, shim};
use crate::cuda::Gpu;
use crate::declaration::Output;
use crate::declaration::arguments::Viewable;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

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

    pub fn handle(&self) -> Handle {
        self.0
    }

    pub fn is_defined(&self) -> Result<bool> {
        self.get(shim().aoti_torch_is_defined)
    }

    fn get<T: Default>(&self, getter: unsafe extern "C-unwind" fn(Handle, *mut T) -> i32) -> Result<T> {
        // SAFETY: the tensor is alive, and each function of this type in the shim takes a tensor and writes one `T`.
        returned(|out| unsafe { getter(self.0, out) })
    }

    fn device(&self, name: &'static str) -> Result<Device> {
        let kind = self.get(shim().aoti_torch_get_device_type)?;
        let devices = [Device::Cpu, Device::Cuda(self.get(shim().aoti_torch_get_device_index)?)];
        let device = devices.into_iter().find(|device| device.codes().0 == kind);
        device.ok_or_else(|| Error::input(name, "a tensor on the CPU or a CUDA device", format!("device type {kind}")))
    }

    fn layout(&self, name: &'static str) -> Result<Layout> {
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

/// A tensor that has been checked to be readable.
pub(super) struct Tensor {
    owner: Owner,
    /// Aligned, and valid for `layout.span()` elements.
    data: *mut u8,
    layout: Layout,
    pub device: Device,
    gpu: Option<Gpu>,
    /// Whether it was allocated here, so that nothing else refers to its memory.
    is_fresh: bool,
}

impl Tensor {
    /// `name` is the argument that errors blame.
    pub fn new(name: &'static str, owner: Owner) -> Result<Self> {
        let (shim, layout, device) = (shim(), owner.layout(name)?, owner.device(name)?);
        let end = (owner.get(shim.aoti_torch_get_storage_offset)? as usize).saturating_add(layout.span());
        if layout.len() > 0 && end > owner.get(shim.aoti_torch_get_storage_size)? as usize / layout.dtype.size() {
            return Err(Error::input(name, "a tensor with data", "one whose storage is too small for it"));
        }
        let data = owner.get(shim.torch_get_const_data_ptr)?;
        if layout.len() > 0 && !data.addr().is_multiple_of(layout.dtype.size()) {
            if device != Device::Cpu {
                return Err(Error::input(name, "a GPU tensor that is aligned", format!("one at {data:p}")));
            }
            return Self::new(name, Owner(owner.get(shim.aoti_torch_clone)?));
        }
        let gpu = match device {
            Device::Cpu => None,
            Device::Cuda(index) => Some(cuda::gpu(index)?),
        };
        Ok(Self { owner, data, layout, device, gpu, is_fresh: false })
    }

    /// An uninitialised tensor in row-major order.
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        Self::allocate(Layout::new("output", dtype, shape, None)?.strides(), shape, dtype, device)
    }

    /// An uninitialised result. A compiled model relies on its strides being those that were declared.
    pub fn of_output(output: &Output, device: Device) -> Result<Self> {
        let (true, &[count, channels, rows, columns]) = (output.is_channels_last, output.shape()) else {
            return Self::empty(output.shape(), output.dtype, device);
        };
        let stored = Layout::new("output", output.dtype, &[count, rows, columns, channels], None)?;
        Self::allocate(&[0, 3, 1, 2].map(|axis| stored.strides()[axis]), output.shape(), output.dtype, device)
    }

    fn allocate(strides: &[usize], shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        let (shim, (kind, index)) = (shim(), device.codes());
        let (axes, shape, strides) = (shape.len() as i64, shape.as_ptr().cast(), strides.as_ptr().cast());
        // SAFETY: both lists come from a `Layout`, so they have a number for each axis, and those fit an `i64`.
        let handle = returned(|out| unsafe {
            (shim.aoti_torch_empty_strided)(axes, shape, strides, shim.code(dtype), kind, index, out)
        })?;
        Ok(Self { is_fresh: true, ..Self::new("output", Owner(handle))? })
    }

    pub fn to(self, device: Device) -> Result<Self> {
        if self.device == device {
            return Ok(self);
        }
        let moved = Self::empty(self.layout.shape(), self.layout.dtype, device)?;
        // SAFETY: both tensors are alive. The 0 asks for a copy that is complete on return.
        check(unsafe { (shim().aoti_torch_copy_)(moved.owner.0, self.owner.0, 0) })?;
        Ok(moved)
    }

    pub fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        assert!(self.is_fresh, "an input is never written");
        if self.gpu.is_none() {
            memory::advise_huge_pages(self.data, self.layout.span() * self.layout.dtype.size());
        }
        // SAFETY: as in `view`, and nothing else refers to a fresh tensor.
        unsafe { ViewMut::from_raw(self.data, self.layout, self.gpu.as_ref()) }
    }

    /// The address of the first element, and what keeps it valid.
    pub fn into_memory(self) -> (*mut u8, Owner) {
        (self.data, self.owner)
    }

    /// Gives the tensor up to torch.
    pub fn into_handle(self) -> Handle {
        ManuallyDrop::new(self.owner).0
    }
}

impl Viewable for Tensor {
    fn view(&self) -> View<'_> {
        // SAFETY: the invariant of `data`. As with torch's own operators, the caller leaves the storage in place.
        unsafe { View::from_raw(self.data, self.layout, self.gpu.as_ref()) }
    }
}
