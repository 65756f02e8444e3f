//! Borrows a Python tensor as a view, and makes up for what DLPack leaves unsaid.
#![allow(unsafe_code)]

use dlpark::DlpackFlags;
use dlpark::ffi::DLDeviceType;
use dlpark::python::ImportedDlpack;
use pyo3::intern;
use pyo3::prelude::*;

use super::{dlpack, torch};
use crate::cuda::Gpu;
use crate::declaration::arguments::Viewable;
use crate::dtype::DType;
use crate::memory::{self, Scratch};
use crate::tensor::{Layout, MAX_AXES};
use crate::{Error, View, ViewMut};

/// A tensor that stays alive for as long as this does.
///
/// That does not pin its storage: torch frees it on `tensor.data = other`, `set_` or `resize_`. As with torch's own
/// operators, the caller must not do that from another thread, or from a signal handler, during a call.
pub(super) struct Tensor {
    name: &'static str,
    /// Aligned, and valid for `layout.span()` elements.
    data: *mut u8,
    layout: Layout,
    gpu: Option<Gpu>,
    owner: ImportedDlpack,
    /// Holds the elements instead if the original's strides are negative, or its address is not aligned.
    repacked: Option<Scratch<u8>>,
}

impl Tensor {
    /// `name` is the argument that errors blame.
    pub fn borrow(name: &'static str, object: &Bound<PyAny>) -> PyResult<Self> {
        let py = object.py();
        let refuse = |expected: &str, got: &dyn std::fmt::Display| PyErr::from(Error::input(name, expected, got));
        let torch = torch::of(object);
        // DLPack has no place for a pending negation, and torch exports the tensor without it.
        if torch.is_some() && object.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Self::borrow(name, &object.call_method0(intern!(py, "resolve_neg"))?);
        }
        let (owner, stream) = match dlpack::import(object, torch) {
            Ok(imported) => imported,
            Err(cause) => return Self::borrow_unexportable(name, object, cause),
        };
        let tensor = owner.validate().map_err(|error| refuse("a valid DLPack tensor", &error))?;
        let gpu = match tensor.device().device_type {
            DLDeviceType::CPU | DLDeviceType::CUDAHOST => None,
            DLDeviceType::CUDA => Some(super::cuda::gpu(py, name, tensor.device().device_id as usize, stream)?),
            other => {
                return Err(refuse("a tensor on the CPU or a CUDA device", &format!("DLPack device type {}", other.0)));
            }
        };
        let dtype =
            dlpack::dtype(tensor.dtype()).map_err(|got| refuse("floats of 16 to 64 bits, or integers", &got))?;

        let axes = tensor.ndim();
        if axes > MAX_AXES {
            return Err(refuse(&format!("at most {MAX_AXES} axes"), &format!("shape {:?}", tensor.shape())));
        }
        let (mut shape, mut strides) = ([0; MAX_AXES], [0; MAX_AXES]);
        let mut is_reversed = false;
        for axis in 0..axes {
            let stride = tensor.strides().map_or(0, |strides| strides[axis]);
            (shape[axis], strides[axis]) = (tensor.shape()[axis] as usize, stride.unsigned_abs() as usize);
            is_reversed |= stride < 0 && shape[axis] > 1;
        }
        let mut layout = Layout::new(name, dtype, &shape[..axes], tensor.strides().map(|_| &strides[..axes]))?;
        // torch adds a view's offset to a null base. No offset is as large as the addresses that need no asking.
        let address = tensor.data_ptr().addr();
        let offset = match torch {
            Some(_) if (address as u64) < 1 << 44 => object.call_method0(intern!(py, "storage_offset"))?.extract()?,
            _ => 0usize,
        };
        if (address == 0 || address == offset.saturating_mul(dtype.size())) && layout.len() > 0 {
            return Err(refuse("a tensor with data", &"one with none, such as a fake or a lazy zero tensor"));
        }
        let mut data = tensor.data_ptr().cast::<u8>().cast_mut().wrapping_add(tensor.byte_offset() as usize);
        let mut repacked = None;
        if layout.len() > 0 && (is_reversed || !data.addr().is_multiple_of(dtype.size())) {
            if gpu.is_some() {
                return Err(refuse(
                    "a GPU tensor that is aligned and has no negative stride",
                    &format!("one at {data:p} with strides {:?}", tensor.strides().unwrap_or_default()),
                ));
            }
            let strides = tensor.strides_or_compact().map_err(|error| refuse("a valid DLPack tensor", &error))?;
            let mut bytes = Scratch::<u8>::new(&[layout.len(), dtype.size()])?;
            // SAFETY: the producer vouches for every element that its shape and strides index.
            unsafe { repack(data, layout.shape(), &strides, dtype.size(), &mut bytes) };
            (data, layout) = (bytes.as_mut_ptr(), Layout::new(name, dtype, &shape[..axes], None)?);
            repacked = Some(bytes);
        }
        Ok(Self { name, data, layout, gpu, owner, repacked })
    }

    /// NumPy cannot export the bfloat16 of `ml_dtypes`, but it can export its bits. Anything else is refused for `cause`.
    #[cold]
    fn borrow_unexportable(name: &'static str, object: &Bound<PyAny>, cause: PyErr) -> PyResult<Self> {
        let dtype = object.getattr("dtype").map_or_else(|_| "another kind".into(), |dtype| dtype.to_string());
        if dtype == "bfloat16" {
            let mut bits = Self::borrow(name, &object.call_method1("view", ("uint16",))?)?;
            if bits.layout.dtype == DType::U16 {
                bits.layout.dtype = DType::BF16;
                return Ok(bits);
            }
        }
        let reason = cause.value(object.py()).to_string();
        let got = format!("one of {dtype} that cannot be read ({})", reason.lines().next().unwrap_or(""));
        let error = PyErr::from(Error::input(name, "a dense tensor of real numbers", got));
        error.set_cause(object.py(), Some(cause));
        Err(error)
    }

    /// For a result that the package has just allocated, and that nothing else refers to yet.
    pub fn view_mut(&mut self) -> PyResult<ViewMut<'_>> {
        if self.repacked.is_some() || self.owner.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED) {
            return Err(Error::input(self.name, "a tensor that can be written in place", "one that cannot").into());
        }
        if self.gpu.is_none() {
            memory::advise_huge_pages(self.data, self.layout.span() * self.layout.dtype.size());
        }
        // SAFETY: as in `view`, and a fresh result shares memory with no input.
        Ok(unsafe { ViewMut::from_raw(self.data, self.layout, self.gpu.as_ref()) }?)
    }
}

impl Viewable for Tensor {
    fn view(&self) -> View<'_> {
        // SAFETY: the invariant of `data`. `self` keeps the tensor alive, and the caller leaves its storage in place.
        unsafe { View::from_raw(self.data, self.layout, self.gpu.as_ref()) }
    }
}

/// Copies elements of `size` bytes to `target`, in row-major order.
///
/// # Safety
/// Every element that `shape` and `strides` index from `source` must be readable.
unsafe fn repack(source: *const u8, shape: &[usize], strides: &[i64], size: usize, target: &mut [u8]) {
    let Some(&len) = shape.first() else {
        // SAFETY: with no axes left, `source` is an element.
        return target.copy_from_slice(unsafe { std::slice::from_raw_parts(source, size) });
    };
    if shape.len() == 1 && strides[0].unsigned_abs() == 1 && size == 1 {
        // A row of a flipped mask, which byte by byte would take a hundred times as long as the operator.
        let is_reversed = strides[0] < 0;
        // SAFETY: these adjacent bytes are the caller's elements.
        let row = unsafe { std::slice::from_raw_parts(if is_reversed { source.sub(len - 1) } else { source }, len) };
        target.copy_from_slice(row);
        if is_reversed {
            target.reverse();
        }
        return;
    }
    for (index, target) in target.chunks_exact_mut(target.len() / len).enumerate() {
        let source = source.wrapping_offset(index as isize * strides[0] as isize * size as isize);
        // SAFETY: these elements are among the caller's.
        unsafe { repack(source, &shape[1..], &strides[1..], size, target) };
    }
}
