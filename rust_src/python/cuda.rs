//! The GPU for Python callers: an object of the package supplies the stream, working memory and matrix products.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;

use super::{dlpack, torch};
use crate::cuda::{Buffer, Gpu, Host, Matrices};
use crate::dtype::DType;
use crate::{Error, Result};

static HOST: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

thread_local! {
    /// The exception behind the [`Error`] that is on its way up, such as torch's own for exhausted memory.
    static CAUSE: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub(super) fn take_cause() -> Option<PyErr> {
    CAUSE.take()
}

/// Returns the host that `host` replaces.
#[pyfunction]
pub(super) fn set_cuda_host(host: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    std::mem::replace(&mut HOST.lock().unwrap_or_else(PoisonError::into_inner), host)
}

/// `stream` is the current one, if the exchange API has told it.
pub(super) fn gpu(py: Python, name: &'static str, ordinal: usize, stream: Option<usize>) -> PyResult<Gpu> {
    let host = HOST.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|host| host.clone_ref(py));
    let host =
        host.ok_or_else(|| Error::input(name, "an array on the CPU", "one on a GPU, which needs boxwood.ops"))?;
    let stream = stream.map_or_else(|| host.call_method1(py, intern!(py, "stream"), (ordinal,))?.extract(py), Ok)?;
    Ok(Gpu::hosted(ordinal, stream, Box::new(PythonHost { host, ordinal })))
}

struct PythonHost {
    host: Py<PyAny>,
    ordinal: usize,
}

impl PythonHost {
    fn call<R>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>) -> Result<R> {
        Python::attach(|py| call(self.host.bind(py))).map_err(|cause| {
            CAUSE.set(Some(cause));
            Error::device("the framework raised an exception")
        })
    }
}

impl Host for PythonHost {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.call(|host| {
            let object = host.call_method1(intern!(host.py(), "allocate"), (self.ordinal, bytes))?;
            let (memory, _) = dlpack::import(&object, torch::of(&object))?;
            let memory =
                memory.validate().map_err(|error| Error::input("working memory", "a valid DLPack tensor", error))?;
            let address = memory.data_ptr() as u64 + memory.byte_offset();
            // SAFETY: the package, which alone sets the host, has just allocated a tensor of that size.
            Ok(unsafe { Buffer::new(address, bytes, Box::new(object.unbind())) })
        })
    }

    fn multiplies(&self, half: DType) -> Result<bool> {
        self.call(|host| host.call_method1(intern!(host.py(), "multiplies"), (self.ordinal, half.name()))?.extract())
    }

    unsafe fn matmul(&self, operands: [Matrices; 3], accumulate: bool) -> Result<()> {
        let [a, b, c] = operands.map(|each| {
            (each.buffer.owner.downcast_ref::<Py<PyAny>>(), each.dtype.name(), each.shape, each.strides(), each.start)
        });
        self.call(|host| host.call_method1(intern!(host.py(), "matmul"), (a, b, c, accumulate)).map(drop))
    }

    fn wants_determinism(&self) -> Result<bool> {
        self.call(|host| host.call_method0(intern!(host.py(), "deterministic"))?.extract())
    }
}
