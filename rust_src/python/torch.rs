//! What the bindings know of torch, all of it handed over at run time: nothing links to it.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::binding::torch_pool::{GetNumThreads, ParallelFor, TorchPool};
use crate::cpu::executor::HostPool;

pub(super) struct Torch {
    tensor_type: Py<PyType>,
    /// Makes a capsule of a tensor, for a torch that lacks the exchange API.
    pub to_dlpack: Py<PyAny>,
    pool: Option<TorchPool>,
}

static TORCH: OnceLock<Torch> = OnceLock::new();

/// torch, if `object` is one of its tensors.
pub(super) fn of(object: &Bound<PyAny>) -> Option<&'static Torch> {
    TORCH.get().filter(|torch| object.get_type().is_subclass(torch.tensor_type.bind(object.py())).unwrap_or(false))
}

impl Torch {
    pub fn pool(&self) -> Option<&dyn HostPool> {
        Some(self.pool.as_ref()?)
    }
}

/// `threading` holds the addresses of `torch_parallel_for` and `torch_get_num_threads`, if this torch has them.
#[pyfunction]
pub(super) fn attach_torch(tensor_type: Py<PyType>, to_dlpack: Py<PyAny>, threading: Option<(usize, usize)>) {
    // SAFETY: the package, which alone calls this, looks the addresses up by name in a library that stays loaded.
    let pool = threading.map(|(parallel_for, get_num_threads)| unsafe {
        TorchPool::new(
            transmute::<usize, ParallelFor>(parallel_for),
            transmute::<usize, GetNumThreads>(get_num_threads),
        )
    });
    TORCH.get_or_init(|| Torch { tensor_type, to_dlpack, pool });
}
