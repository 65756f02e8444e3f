//! The RoI operators in which each bin reads channels of its own.
//!
//! On the CPU, work follows the map's layout: [`by_bin`] if a bin's channels are planes of their own, and [`by_row`] if
//! every cache line holds channels of many bins.

pub(crate) mod align;
mod bin;
mod by_bin;
mod by_row;
pub(crate) mod pool;

use super::direct::Direct;
use super::linear::Kernels;
use super::regions::{RoiSet, Upright};
use super::route::{self, Job, Route};
use super::weights::Weights;
#[cfg(feature = "cuda")]
use super::{cuda, plan::Plan};
#[cfg(feature = "cuda")]
use crate::device::Gpu;
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// A channel of the result takes one of the map's for each bin.
fn parts([rows, columns]: [usize; 2]) -> usize {
    rows.saturating_mul(columns)
}

/// The kernels, for any rule of bins.
struct PositionSensitive;

impl Kernels for PositionSensitive {
    type Region = Upright;

    fn forward_on_cpu<F: Real>(set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
        let (channels, map) = (output.shape()[1], maps[0]);
        let job = Job::forward::<F>(set, maps, channels);
        match route::choose(&job, &[Route::Direct, Route::ByRow]) {
            Route::Direct => Direct::new(set, job.direct_cycles(), channels, map.shape()[1]).forward::<F>(maps, output),
            Route::ByRow => by_row::forward(set, &Weights::<F>::new(set)?, map, output),
            route => by_bin::forward(set, &Weights::<F>::new(set)?, route.order(), map, output),
        }
    }

    fn backward_on_cpu<F: Real>(set: &RoiSet, grad_output: View, mut grad_maps: Vec<ViewMut>) -> Result<()> {
        let (channels, map_channels) = (grad_output.shape()[1], grad_maps[0].shape()[1]);
        let job = Job::backward::<F>(set, &grad_maps, channels);
        match route::choose(&job, &[Route::Direct, Route::ByRow]) {
            Route::Direct => {
                Direct::new(set, job.direct_cycles(), channels, map_channels).backward::<F>(grad_output, grad_maps)
            }
            Route::ByRow => by_row::backward(set, &Weights::<F>::new(set)?, grad_output, grad_maps.remove(0)),
            route => by_bin::backward(set, &Weights::<F>::new(set)?, route.order(), grad_output, grad_maps.remove(0)),
        }
    }

    #[cfg(feature = "cuda")]
    fn forward_on_gpu(gpu: &Gpu, plan: &Plan, maps: &[View], boxes: View, output: ViewMut) -> Result<()> {
        cuda::forward(gpu, "roi_linear", plan, maps, boxes, output, None)
    }

    #[cfg(feature = "cuda")]
    fn backward_on_gpu(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        super::cuda_scatter::scatter(gpu, plan, grad_output, boxes, None, { grad_maps }.remove(0))
    }
}
