//! Runs independent tasks on whichever threads the caller has.
//!
//! A kernel only lists its tasks. Where the list has a say in rounding, it never depends on the number of threads: that
//! is what makes results repeatable. Workers take the next task as they become free.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::LocalKey;

use crate::Result;

/// The thread pool of a host framework. Its workers spin after each of its operations, so a second pool next to it
/// gains nothing.
pub(crate) trait HostPool: Sync {
    fn threads(&self) -> usize;
    /// Calls `worker` at least once and at most `workers` times, in parallel, and waits.
    fn run(&self, workers: usize, worker: &(dyn Fn() + Sync));
    /// A worker calls this after each task, for the pool that times them.
    fn after_task(&self) {}
}

thread_local! {
    static HOST: Cell<Option<&'static dyn HostPool>> = const { Cell::new(None) };
    /// Whether this thread is one of several that share a job. Its tasks then keep their own jobs to themselves.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

/// Puts a thread's setting back when it is dropped, also by a panic.
struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<T>>, T);

impl<T: Copy> Drop for Restore<T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// Runs `operator` with its tasks sent to `pool`, or to rayon if that is `None`.
#[cfg(any(feature = "python", feature = "libtorch", test))]
pub(crate) fn with_host_pool<R>(pool: Option<&'static dyn HostPool>, operator: impl FnOnce() -> R) -> R {
    let _restore = Restore(&HOST, HOST.replace(pool));
    operator()
}

/// Whether this is not the process that first asked. A forked child inherits pools whose threads do not exist.
pub(crate) fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    let current = std::process::id();
    *FIRST.get_or_init(|| current) != current
}

/// The least work, in CPU cycles, that pays for handing tasks to spinning workers, and for waking sleeping ones.
const WORTH_A_HOST_POOL: usize = 60_000;
const WORTH_WAKING: usize = 400_000;

/// Calls `run` on every task. `cycles` is a rough cost of them all, which keeps small jobs on the calling thread.
pub(crate) fn for_each<I>(tasks: I, cycles: usize, run: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: IntoIterator<IntoIter: Send>,
{
    let mut tasks = tasks.into_iter();
    let most = tasks.size_hint().1.unwrap_or(usize::MAX);
    let host = HOST.get();
    if most < 2 || IS_WORKING.get() || cycles < host.map_or(WORTH_WAKING, |_| WORTH_A_HOST_POOL) {
        return tasks.try_for_each(run);
    }
    let queue = Mutex::new((tasks, Ok(())));
    let next = || queue.lock().ok().filter(|queue| queue.1.is_ok())?.0.next();
    run_workers(host, threads().min(most), &|| {
        let _restore = Restore(&IS_WORKING, IS_WORKING.replace(true));
        while let Some(task) = next() {
            if let (Err(error), Ok(mut queue)) = (run(task), queue.lock()) {
                queue.1 = Err(error);
            }
            host.inspect(|host| host.after_task());
        }
    });
    queue.into_inner().expect("a panic in a worker has been raised again by now").1
}

/// [`for_each`] over `0..count`, keeping the results in order.
pub(crate) fn map<T: Send>(count: usize, cycles: usize, run: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut results = crate::memory::collect((0..count).map(|_| None))?;
    for_each(results.iter_mut().enumerate(), cycles, |(index, result)| {
        *result = Some(run(index)?);
        Ok(())
    })?;
    crate::memory::collect(results.into_iter().map(|result| result.expect("every task has run")))
}

/// How many threads a large job would get now. It may decide a kernel's tasks only if they have no say in rounding.
pub(crate) fn threads() -> usize {
    match HOST.get() {
        _ if IS_WORKING.get() => 1,
        Some(host) => host.threads(),
        None if !has_room_for_threads() => 1,
        None if is_forked() => std::thread::available_parallelism().map_or(1, usize::from),
        None => rayon::current_num_threads(),
    }
}

/// Whether threads have started, or there is memory for them to. One that runs out as it starts ends the process, and if
/// rayon cannot start its own, it panics from then on.
fn has_room_for_threads() -> bool {
    /// So much is never served from what the allocator already holds.
    const LEAST_BYTES: usize = 64 << 20;
    const BYTES_PER_THREAD: usize = 4 << 20;
    static HAVE_STARTED: AtomicBool = AtomicBool::new(false);
    if HAVE_STARTED.load(Ordering::Relaxed) && !is_forked() {
        return true;
    }
    let bytes = LEAST_BYTES + BYTES_PER_THREAD * std::thread::available_parallelism().map_or(1, usize::from);
    let has_room = std::hint::black_box(crate::memory::with_capacity::<u8>(bytes)).is_ok();
    HAVE_STARTED.store(has_room, Ordering::Relaxed);
    has_room
}

fn run_workers(host: Option<&dyn HostPool>, workers: usize, worker: &(dyn Fn() + Sync)) {
    if host.is_none() && workers == 1 {
        worker();
    } else if is_forked() {
        std::thread::scope(|scope| {
            for _ in 1..workers {
                // If no thread can be had, the calling one does its share.
                let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
            }
            worker();
        });
    } else if let Some(host) = host {
        host.run(workers, worker);
    } else {
        rayon::in_place_scope(|scope| {
            for _ in 1..workers {
                scope.spawn(|_| worker());
            }
            worker();
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::Error;

    #[test]
    fn results_keep_their_order() {
        assert_eq!(map(1000, usize::MAX, |index| Ok(index * 2)), Ok((0..2000).step_by(2).collect()));
    }

    #[test]
    fn a_failed_task_fails_the_job() {
        let failure = Error::OutOfMemory { bytes: 1 };
        let result = for_each(0..100, usize::MAX, |task| if task == 40 { Err(failure.clone()) } else { Ok(()) });
        assert_eq!(result, Err(failure));
    }

    #[test]
    fn tasks_stay_in_the_callers_pool() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let inside = pool.install(|| map(64, usize::MAX, |_| Ok(pool.current_thread_index().is_some())));
        assert_eq!(inside, Ok(vec![true; 64]));
    }

    #[test]
    fn a_job_within_a_task_stays_on_its_thread() {
        let current = || std::thread::current().id();
        let stayed = map(8, usize::MAX, |_| Ok(map(64, usize::MAX, |_| Ok(current()))? == [current(); 64]));
        assert_eq!(stayed, Ok(vec![true; 8]));
    }

    #[test]
    fn only_large_jobs_go_to_the_host_pool() {
        struct Counting(AtomicUsize);
        impl HostPool for Counting {
            fn threads(&self) -> usize {
                2
            }
            fn run(&self, _: usize, worker: &(dyn Fn() + Sync)) {
                self.0.fetch_add(1, Ordering::Relaxed);
                worker();
            }
        }
        static POOL: Counting = Counting(AtomicUsize::new(0));
        for (cycles, jobs) in [(1, 0), (usize::MAX, 1)] {
            assert_eq!(with_host_pool(Some(&POOL), || map(3, cycles, Ok)), Ok(vec![0, 1, 2]));
            assert_eq!(POOL.0.load(Ordering::Relaxed), jobs);
        }
    }
}
