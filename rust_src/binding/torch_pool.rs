//! torch's threads, through its stable C interface.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use crate::cpu::executor::HostPool;

/// `torch_parallel_for` and `torch_get_num_threads`. They return 0 on success.
pub(crate) type ParallelFor =
    unsafe extern "C" fn(i64, i64, i64, extern "C" fn(i64, i64, *mut c_void), *mut c_void) -> i32;
pub(crate) type GetNumThreads = unsafe extern "C" fn(*mut u32) -> i32;

pub(crate) struct TorchPool {
    parallel_for: ParallelFor,
    get_num_threads: GetNumThreads,
}

impl TorchPool {
    /// # Safety
    /// These must be torch's functions, in a library that stays loaded.
    pub unsafe fn new(parallel_for: ParallelFor, get_num_threads: GetNumThreads) -> Self {
        Self { parallel_for, get_num_threads }
    }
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
