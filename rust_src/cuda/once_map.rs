//! A small map that only grows, and is read without a lock.

use std::borrow::Borrow;
use std::sync::{Mutex, OnceLock, PoisonError};

/// A linked list, since it holds a few devices or some dozens of kernels.
pub(super) struct OnceMap<K, V>(OnceLock<Box<Entry<K, V>>>);

struct Entry<K, V> {
    key: K,
    value: OnceLock<V>,
    /// Held while the value is made, so that only threads that want this very key wait.
    making: Mutex<()>,
    rest: OnceMap<K, V>,
}

impl<K, V> OnceMap<K, V> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The value for `key`, which `make` gives the first time. A failure is not kept, so the next call tries again.
    pub fn get_or_make<Q, E>(&self, key: &Q, make: impl FnOnce() -> Result<V, E>) -> Result<&V, E>
    where
        Q: PartialEq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        let vacant =
            || Entry { key: key.to_owned(), value: OnceLock::new(), making: Mutex::new(()), rest: Self::new() };
        let mut entry = self.0.get_or_init(|| Box::new(vacant()));
        while entry.key.borrow() != key {
            entry = entry.rest.0.get_or_init(|| Box::new(vacant()));
        }
        if let Some(value) = entry.value.get() {
            return Ok(value);
        }
        let _making = entry.making.lock().unwrap_or_else(PoisonError::into_inner);
        match entry.value.get() {
            Some(value) => Ok(value),
            None => make().map(|value| entry.value.get_or_init(|| value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Barrier, mpsc};
    use std::thread;
    use std::time::Duration;

    use super::OnceMap;

    #[test]
    fn a_value_is_kept_and_a_failure_is_not() {
        let map = OnceMap::new();
        assert_eq!(map.get_or_make("a", || Err(())), Err(()));
        assert_eq!(map.get_or_make("b", || Ok::<_, ()>(2)), Ok(&2));
        assert_eq!(map.get_or_make("a", || Ok::<_, ()>(1)), Ok(&1));
        assert_eq!(map.get_or_make("a", || Err(())), Ok(&1));
    }

    #[test]
    fn racing_threads_make_a_value_once() {
        let (map, made, start) = (OnceMap::new(), AtomicUsize::new(0), Barrier::new(4));
        let make = || {
            thread::sleep(Duration::from_millis(20));
            Ok::<_, ()>(made.fetch_add(1, Ordering::Relaxed))
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!(map.get_or_make("a", make), Ok(&0));
                });
            }
        });
        assert_eq!(made.into_inner(), 1);
    }

    #[test]
    fn making_one_value_holds_up_no_other() {
        let (map, (sender, receiver)) = (&OnceMap::new(), mpsc::channel());
        thread::scope(|scope| {
            let slow = || {
                scope.spawn(move || sender.send(*map.get_or_make("b", || Ok::<_, ()>(2)).unwrap()));
                receiver.recv_timeout(Duration::from_secs(60))
            };
            assert_eq!(map.get_or_make("a", slow), Ok(&2));
        });
    }
}
