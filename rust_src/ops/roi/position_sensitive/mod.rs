//! Forward and backward of a linear RoI operator in which each bin reads channels of its own.
//!
//! Work follows the map's layout: [`by_bin`] if a bin's channels are planes of their own, and [`by_row`] if every cache
//! line holds channels of many bins.

pub(crate) mod align;
mod bin;
mod by_bin;
mod by_row;
pub(crate) mod pool;

use super::weights::Weights;
use crate::ops::roi::regions::RoiSet;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

fn mixes_bins(set: &RoiSet, map: &Layout) -> bool {
    set.bins != [1, 1] && map.strides()[1] == 1 && map.shape()[2..] != [1, 1]
}

pub(crate) fn forward<F: Real>(set: &RoiSet, map: View, output: ViewMut) -> Result<()> {
    let weights = Weights::<F>::new(set)?;
    let reads = weights.footprints.iter().map(|footprint| footprint.reads).sum::<usize>() / (set.bins[0] * set.bins[1]);
    let is_mostly_read = reads > map.layout().len() / map.shape()[1] / 8;
    let forward = if is_mostly_read && mixes_bins(set, map.layout()) { by_row::forward } else { by_bin::forward };
    forward(set, &weights, map, output)
}

pub(crate) fn backward<F: Real>(set: &RoiSet, grad_output: View, grad_input: ViewMut) -> Result<()> {
    let backward = if mixes_bins(set, grad_input.layout()) { by_row::backward } else { by_bin::backward };
    backward(set, &Weights::<F>::new(set)?, grad_output, grad_input)
}
