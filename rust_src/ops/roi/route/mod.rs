//! Chooses among the ways in which a RoI operator can do one job on the CPU.
//!
//! An operator lists its routes, and takes the first that can do the [`Job`] and [`pays`] for it. Routes round
//! differently, so a rule reads only the job's sizes: never a clock, the machine or the number of threads.

mod job;

use super::forcing;
use super::schedule::Order;
pub(super) use job::Job;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// The kernels of `crop_boxes`.
    Crops,
    /// Plain loops over the map as it lies.
    Direct,
    /// For position-sensitive operators: down a channels-last map, a row at a time.
    ByRow,
    /// A schedule whose pixels are in this [`Order`].
    Interleaved,
    Planar,
}

impl Route {
    fn name(self) -> &'static str {
        ["Crops", "Direct", "ByRow", "Interleaved", "Planar"][self as usize]
    }

    /// That of a schedule.
    pub fn order(self) -> Order {
        if self == Self::Planar { Order::Planar } else { Order::Interleaved }
    }
}

/// The route for a `job`. An operator has both schedules, and tries its `special` routes before them.
pub(super) fn choose(job: &Job, special: &[Route]) -> Route {
    let routes = special.iter().copied().filter(|&route| job.allows(route)).chain([Route::Interleaved, Route::Planar]);
    let own = routes.clone().find(|&route| pays(route, job)).expect("`Planar` takes whatever is left");
    forcing::pick(routes, Route::name, own)
}

fn pays(route: Route, job: &Job) -> bool {
    match route {
        Route::Crops => crops_pay(job),
        Route::Direct => direct_pays(job),
        Route::ByRow => by_row_pays(job),
        Route::Interleaved => interleaving_pays(job),
        Route::Planar => true,
    }
}

/// The kernels for upright crops vectorise along a row of bins, which must fill a vector.
const LEAST_CROP_COLUMNS: f32 = 16.0;

fn crops_pay(job: &Job) -> bool {
    // No other route vectorises a rotated box of so few channels.
    !job.is_upright || job.columns >= LEAST_CROP_COLUMNS
}

/// What a schedule spends before it pools anything, counted in the reads that plain loops do in that time. They win if
/// they are done by then.
struct Overhead {
    /// To list and start the tasks.
    per_call: f32,
    /// To weigh and sort a RoI.
    per_roi: f32,
    /// To copy an element of the map in or out.
    per_element: f32,
}

const OVERHEAD: Overhead = Overhead { per_call: 50_000.0, per_roi: 800.0, per_element: 1.0 / 4.0 };
/// Each bin reads other planes, so plain loops do fewer reads while an element is copied. A schedule visits a RoI once
/// for each bin.
const POSITION_SENSITIVE: Overhead = Overhead { per_roi: 3_200.0, per_element: 1.0 / 16.0, ..OVERHEAD };
/// Going backward, the plain loops have one thread. They lose that lead for each RoI once the map outgrows L2.
const L2_ELEMENTS: f32 = 250_000.0;

fn direct_pays(job: &Job) -> bool {
    let mut overhead = if job.is_position_sensitive() { POSITION_SENSITIVE } else { OVERHEAD };
    if !job.is_forward && job.elements() > L2_ELEMENTS {
        overhead.per_roi = OVERHEAD.per_roi;
    }
    let reads = job.channels * (job.taps + job.bins);
    reads <= overhead.per_call + overhead.per_roi * job.rois + overhead.per_element * job.elements()
}

/// Going by row saves transposing the whole map, but costs more for each read. It loses once the RoIs read each element
/// more often than this.
const MOST_READS_BY_ROW: f32 = 4.0;

fn by_row_pays(job: &Job) -> bool {
    job.channels * job.taps <= MOST_READS_BY_ROW * job.elements()
}

/// Interleaved channels are padded to a group of 32. This many fill enough of it.
const MANY_CHANNELS: f32 = 16.0;
/// With fewer than this, a group is so empty that scalar code is as fast.
const FEW_CHANNELS: f32 = 4.0;
/// In between, copying a pixel to its group takes about as long as this many scalar steps of `Planar`.
const STEPS_PER_COPY: f32 = 2.0;

fn interleaving_pays(job: &Job) -> bool {
    // `Planar` blends whole rows as vectors, unless they are slanted or each bin has its own.
    let steps = if job.is_upright && !job.is_position_sensitive() { job.bins } else { job.taps };
    let repays_copy = job.channels * steps >= STEPS_PER_COPY * job.parts * job.pixels;
    // A bin of a position-sensitive map may read far fewer pixels of its planes than would be copied.
    let may_be_sparse = job.is_position_sensitive() && job.has_readable_planes();
    (job.channels >= MANY_CHANNELS && !may_be_sparse) || (job.channels >= FEW_CHANNELS && repays_copy)
}
