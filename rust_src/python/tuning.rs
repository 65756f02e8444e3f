//! What the benchmarks and tests need to see inside a call: the times of its tasks, and its choice of routes.

use std::cell::RefCell;
use std::time::Instant;

use pyo3::prelude::*;

use crate::cpu::executor::HostPool;
use crate::ops::roi::forcing;

struct Recording {
    threads: usize,
    start: Instant,
    /// For each parallel job: when it began, and when each of its tasks ended, in seconds.
    jobs: Vec<Vec<f64>>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Claims to have many threads, and runs every task on the calling one.
struct RecordingPool;

impl HostPool for RecordingPool {
    fn threads(&self) -> usize {
        RECORDING.with_borrow(|recording| recording.as_ref().map_or(1, |recording| recording.threads))
    }

    fn run(&self, _workers: usize, worker: &(dyn Fn() + Sync)) {
        RECORDING.with_borrow_mut(|recording| recording.iter_mut().for_each(|own| own.jobs.push(Vec::new())));
        self.after_task();
        worker();
    }

    fn after_task(&self) {
        RECORDING.with_borrow_mut(|recording| {
            if let Some(Recording { start, jobs, .. }) = recording {
                jobs.last_mut().expect("`run` has begun a job").push(start.elapsed().as_secs_f64());
            }
        });
    }
}

pub(super) fn recording_pool() -> Option<&'static dyn HostPool> {
    RECORDING.with_borrow(Option::is_some).then_some(&RecordingPool)
}

/// Runs `call` on this thread with the tasks that `threads` would get. Returns its seconds, and [`Recording::jobs`].
#[pyfunction]
pub(super) fn time_tasks(call: &Bound<PyAny>, threads: usize) -> PyResult<(f64, Vec<Vec<f64>>)> {
    let start = Instant::now();
    let outer = RECORDING.replace(Some(Recording { threads: threads.max(1), start, jobs: Vec::new() }));
    let result = call.call0();
    let (seconds, recording) = (start.elapsed().as_secs_f64(), RECORDING.replace(outer));
    result.map(|_| (seconds, recording.map(|recording| recording.jobs).unwrap_or_default()))
}

/// Runs `call` with the RoI operators on the `forced` routes, where they can be. Returns its result and choices.
#[pyfunction]
pub(super) fn with_routes<'py>(
    call: &Bound<'py, PyAny>,
    forced: Vec<String>,
) -> PyResult<(Bound<'py, PyAny>, Vec<forcing::Choice>)> {
    let (result, choices) = forcing::with_routes(forced, || call.call0());
    Ok((result?, choices))
}
