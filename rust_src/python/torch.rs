//! What the bindings know of torch, all of it handed over at run time: nothing links to it.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::cpu::executor::HostPool;

/// `torch_parallel_for` and `torch_get_num_threads` of torch's stable C interface. They return 0 on success.
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, extern "C" fn(i64, i64, *mut c_void), *mut c_void) -> i32;
type GetNumThreads = unsafe extern "C" fn(*mut u32) -> i32;

struct TorchPool {
    parallel_for: ParallelFor,
    get_num_threads: GetNumThreads,
}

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

pub(super) fn pool() -> Option<&'static dyn HostPool> {
    Some(TORCH.get()?.pool.as_ref()?)
}

/// `threading` holds the addresses of the two C functions above, if this torch has them.
#[pyfunction]
pub(super) fn attach_torch(tensor_type: Py<PyType>, to_dlpack: Py<PyAny>, threading: Option<(usize, usize)>) {
    // SAFETY: the package, which alone calls this, looks the addresses up by name in a library that stays loaded.
    let pool = threading.map(|(parallel_for, get_num_threads)| unsafe {
        TorchPool {
            parallel_for: std::mem::transmute::<usize, ParallelFor>(parallel_for),
            get_num_threads: std::mem::transmute::<usize, GetNumThreads>(get_num_threads),
        }
    });
    TORCH.get_or_init(|| Torch { tensor_type, to_dlpack, pool });
}

struct Job<'a> {
    worker: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

extern "C" fn work(_begin: i64, _end: i64, job: *mut c_void) {
    // SAFETY: `run` passes a `Job`, and torch does not return to it until every call of this function has.
    let job = unsafe { &*job.cast::<Job>() };
    // A panic must not unwind into C++.
    if let (Err(panic), Ok(mut slot)) = (catch_unwind(AssertUnwindSafe(job.worker)), job.panic.lock()) {
        *slot = Some(panic);
    }
}

impl HostPool for TorchPool {
    fn threads(&self) -> usize {
        let mut threads = 1;
        // SAFETY: it only writes one `u32`.
        unsafe { (self.get_num_threads)(&mut threads) };
        threads.max(1) as usize
    }

    fn run(&self, workers: usize, worker: &(dyn Fn() + Sync)) {
        let job = Job { worker, panic: Mutex::new(None) };
        // SAFETY: `work` expects a `Job`, which outlives this blocking call and may be shared between threads.
        let status = unsafe { (self.parallel_for)(0, workers as i64, 1, work, (&raw const job).cast_mut().cast()) };
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
        if status != 0 {
            // Whatever tasks torch did not get to are still in the queue.
            worker();
        }
    }
}
