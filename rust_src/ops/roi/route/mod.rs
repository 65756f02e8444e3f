//! Chooses among the ways in which a RoI operator can do one job on the CPU.
//!
//! A route's cost is a weighted sum of a few sizes of the [`Job`], and `python -m benches.routes --fit` measures the weights.
//! Every choice is made on the calling thread and goes through [`pick`], so that the benchmarks and tests can force it.

pub(super) mod costs;
mod job;

use std::cell::RefCell;

use super::schedule::Order;
pub(super) use job::Job;
use job::{TERMS, Terms};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// Plain loops over the map as it lies.
    Direct,
    /// The kernels of `crop_boxes`.
    Crops,
    /// For position-sensitive operators: down a channels-last map, a row at a time.
    ByRow,
    /// A schedule whose pixels are in this [`Order`].
    Interleaved,
    Planar,
}

impl Route {
    fn name(self) -> &'static str {
        ["Direct", "Crops", "ByRow", "Interleaved", "Planar"][self as usize]
    }

    /// That of a schedule.
    pub fn order(self) -> Order {
        if self == Self::Planar { Order::Planar } else { Order::Interleaved }
    }
}

/// The routes of one pass of one operator, each with its nanoseconds for a unit of every term.
pub(crate) struct Costs {
    name: &'static str,
    routes: &'static [(Route, Terms)],
}

impl Costs {
    /// The cheapest route that can do the `job`.
    pub fn choose(&self, job: &Job) -> Route {
        let possible = || self.routes.iter().filter(|(route, _)| job.allows(*route));
        let costs = possible().map(|(route, weights)| {
            let terms = job.terms(*route);
            (0..TERMS).map(|term| weights[term] * terms[term]).sum::<f32>()
        });
        let cheapest = costs.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |best| best.0);
        let options = || possible().map(|&(route, _)| (route.name(), job.terms(route).to_vec())).collect();
        possible().nth(pick(self.name, options, cheapest)).expect("a schedule can do any job").0
    }
}

/// A choice that needs no table of costs: whether to do what `name` says.
pub(super) fn takes(name: &'static str, is_cheaper: bool) -> bool {
    pick(name, || vec![("", Vec::new()), (name, Vec::new())], is_cheaper.into()) == 1
}

/// Each has a name, and the terms of its cost.
type Options = Vec<(&'static str, Vec<f32>)>;
/// A name, the options, and which of them was taken.
pub(crate) type Choice = (&'static str, Options, usize);

struct Trial {
    forced: Vec<usize>,
    met: Vec<Choice>,
}

thread_local! {
    static TRIAL: RefCell<Option<Trial>> = const { RefCell::new(None) };
}

/// The index of the option to take. That is the `cheapest`, unless the choice is forced.
fn pick(name: &'static str, options: impl Fn() -> Options, cheapest: usize) -> usize {
    TRIAL.with_borrow_mut(|trial| {
        let Some(Trial { forced, met }) = trial else { return cheapest };
        let options = options();
        let taken = forced.get(met.len()).copied().filter(|&index| index < options.len()).unwrap_or(cheapest);
        met.push((name, options, taken));
        taken
    })
}

/// Runs `call` with its first choices `forced`, and also returns all the choices that it met.
#[cfg(feature = "python")]
pub(crate) fn forcing<R>(forced: Vec<usize>, call: impl FnOnce() -> R) -> (R, Vec<Choice>) {
    let outer = TRIAL.replace(Some(Trial { forced, met: Vec::new() }));
    let result = call();
    (result, TRIAL.replace(outer).map(|trial| trial.met).unwrap_or_default())
}
