//! Where a RoI operator has several ways to do one job on the CPU, an estimate of their costs chooses.
//!
//! Each such choice goes through [`takes`], on the calling thread, so that the benchmarks and tests can force it.

use std::cell::RefCell;

/// The name of a route that was possible, and whether it was taken.
pub(crate) type Choice = (&'static str, bool);

struct Trial {
    forced: Vec<bool>,
    met: Vec<Choice>,
}

thread_local! {
    static TRIAL: RefCell<Option<Trial>> = const { RefCell::new(None) };
}

/// Whether to take a route that is possible. That is if it `is_cheaper`, unless the choice is forced.
pub(super) fn takes(name: &'static str, is_cheaper: bool) -> bool {
    TRIAL.with_borrow_mut(|trial| {
        let Some(Trial { forced, met }) = trial else { return is_cheaper };
        let is_taken = forced.get(met.len()).copied().unwrap_or(is_cheaper);
        met.push((name, is_taken));
        is_taken
    })
}

/// Runs `call` with the answers to its first choices `forced`, and also returns all the choices that it met.
#[cfg(feature = "python")]
pub(crate) fn forcing<R>(forced: Vec<bool>, call: impl FnOnce() -> R) -> (R, Vec<Choice>) {
    let outer = TRIAL.replace(Some(Trial { forced, met: Vec::new() }));
    let result = call();
    (result, TRIAL.replace(outer).map(|trial| trial.met).unwrap_or_default())
}
