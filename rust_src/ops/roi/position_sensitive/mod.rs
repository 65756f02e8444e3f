//! The RoI operators in which each bin reads channels of its own.
//!
//! On the CPU, work follows the map's layout: [`by_bin`] if a bin's channels are planes of their own, and [`by_row`] if every cache
//! line holds channels of many bins.

pub(crate) mod align;
mod bin;
mod by_bin;
mod by_row;
pub(crate) mod pool;

use super::direct::Direct;
use super::linear::Kernels;
use super::regions::{RoiSet, Upright};
use super::route;
use super::weights::Weights;
#[cfg(feature = "cuda")]
use super::{cuda, plan::Plan};
#[cfg(feature = "cuda")]
use crate::device::Gpu;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

/// A channel of the result takes one of the map's for each bin.
fn parts([rows, columns]: [usize; 2]) -> usize {
    rows.saturating_mul(columns)
}

fn mixes_bins(set: &RoiSet, map: &Layout) -> bool {
    set.bins != [1, 1] && map.strides()[1] == 1 && map.shape()[2..] != [1, 1]
}

/// The kernels, for any rule of bins.
struct PositionSensitive;

impl Kernels for PositionSensitive {
    type Region = Upright;

    fn forward_on_cpu<F: Real>(set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
        if let Some(direct) = Direct::for_forward::<F>(set, maps, output.shape()[1]) {
            return direct.forward::<F>(maps, output);
        }
        let (map, weights) = (maps[0], Weights::<F>::new(set)?);
        let reads = weights.footprints.iter().map(|footprint| footprint.reads).sum::<usize>() / parts(set.bins);
        let is_mostly_read = reads > map.layout().len() / map.shape()[1] / 8;
        let forward = if mixes_bins(set, map.layout()) && route::takes("by row", is_mostly_read) {
            by_row::forward
        } else {
            by_bin::forward
        };
        forward(set, &weights, map, output)
    }

    fn backward_on_cpu<F: Real>(set: &RoiSet, grad_output: View, mut grad_maps: Vec<ViewMut>) -> Result<()> {
        if let Some(direct) = Direct::for_backward::<F>(set, &grad_maps, grad_output.shape()[1]) {
            return direct.backward::<F>(grad_output, grad_maps);
        }
        let backward = if mixes_bins(set, grad_maps[0].layout()) && route::takes("by row", true) {
            by_row::backward
        } else {
            by_bin::backward
        };
        backward(set, &Weights::<F>::new(set)?, grad_output, grad_maps.remove(0))
    }

    #[cfg(feature = "cuda")]
    fn forward_on_gpu(gpu: &Gpu, plan: &Plan, maps: &[View], boxes: View, output: ViewMut) -> Result<()> {
        cuda::forward(gpu, "roi_linear", plan, maps, boxes, output, None)
    }

    #[cfg(feature = "cuda")]
    fn backward_on_gpu(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        // With one bin, all channels are its own.
        super::cuda_scatter::scatter(gpu, plan, grad_output, boxes, None, { grad_maps }.remove(0))
    }
}
