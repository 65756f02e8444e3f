//! torch's tensors as views, and new ones from its allocator.
//!
//! torch's dispatcher has resolved lazy negations and zeros by now, and sends only dense tensors to these kernels.
#![allow(unsafe_code)]

use super::cuda;
use super::owner::{Device, Owner};
use super::shim::{check, shim};
use crate::cuda::Gpu;
use crate::declaration::Output;
use crate::declaration::arguments::Viewable;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result, View, ViewMut, memory};

/// A tensor that has been checked to be readable.
pub(super) struct Tensor {
    pub owner: Owner,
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
            // SAFETY: torch has just made the clone.
            return Self::new(name, unsafe { Owner::new(owner.get(shim.aoti_torch_clone)?) });
        }
        let gpu = match device {
            Device::Cpu => None,
            Device::Cuda(index) => Some(cuda::gpu(index)?),
        };
        Ok(Self { owner, data, layout, device, gpu, is_fresh: false })
    }

    /// An uninitialised result. A compiled model relies on its strides being those that were declared.
    pub fn of_output(output: &Output, device: Device) -> Result<Self> {
        let (true, &[count, channels, rows, columns]) = (output.is_channels_last, output.shape()) else {
            return Self::allocate(output.shape(), None, output.dtype, device);
        };
        let stored = Layout::new("output", output.dtype, &[count, rows, columns, channels], None)?;
        Self::allocate(output.shape(), Some(&[0, 3, 1, 2].map(|axis| stored.strides()[axis])), output.dtype, device)
    }

    fn allocate(shape: &[usize], strides: Option<&[usize]>, dtype: DType, device: Device) -> Result<Self> {
        let owner = Owner::allocate(&Layout::new("output", dtype, shape, strides)?, device)?;
        Ok(Self { is_fresh: true, ..Self::new("output", owner)? })
    }

    pub fn to(self, device: Device) -> Result<Self> {
        if self.device == device {
            return Ok(self);
        }
        let moved = Self::allocate(self.layout.shape(), None, self.layout.dtype, device)?;
        // SAFETY: both tensors are alive. The 0 asks for a copy that is complete on return.
        check(unsafe { (shim().aoti_torch_copy_)(moved.owner.handle(), self.owner.handle(), 0) })?;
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
}

impl Viewable for Tensor {
    fn view(&self) -> View<'_> {
        // SAFETY: the invariant of `data`. As with torch's own operators, the caller leaves the storage in place.
        unsafe { View::from_raw(self.data, self.layout, self.gpu.as_ref()) }
    }
}
