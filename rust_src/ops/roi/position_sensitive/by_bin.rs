//! A task has one bin of many RoIs, and so reads only that bin's planes of the map.
//!
//! Its results lie far apart in the pooled tensor. They go through a copy laid out as `[bin, RoI, channel]`, which is
//! transposed once.

use super::bin;
use crate::cpu::copy::copy_in_parallel;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::ops::roi::regions::RoiSet;
use crate::ops::roi::schedule::{GROUP, Order, Workload, backward, forward};
use crate::ops::roi::weights::Weights;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

fn workload<'a, F>(set: &RoiSet, weights: &'a Weights<F>) -> Result<Workload<'a>> {
    Workload::new(set, &weights.footprints, set.bins[0] * set.bins[1])
}

/// The strides of the copy, for the axes of the pooled tensor.
fn by_bin_strides(pooled: &[usize]) -> [usize; 4] {
    let bin = pooled[0] * pooled[1];
    [pooled[1], 1, pooled[3] * bin, bin]
}

pub(super) fn forward<F: Real>(
    set: &RoiSet,
    weights: &Weights<F>,
    order: Order,
    map: View,
    output: ViewMut,
) -> Result<()> {
    let (workload, maps) = (workload(set, weights)?, [map]);
    let schedule = forward::Schedule::new::<F>(&workload, order, &maps)?;
    let mut by_bin = Scratch::<F>::new(output.shape())?;
    let shape = [workload.bins, set.rois.len(), output.shape()[1]];
    let tiles = Tiles::new(ViewMut::new(&mut by_bin, &shape)?.permute([1, 2, 0]), [1, schedule.width, 1])?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let (row, column) = (block.part / set.bins[1], block.part % set.bins[1]);
        dispatch!(simd => for &roi in rois {
            let target: &mut [F] = tiles.claim([roi, block.index, block.part]).into_slice().expect("channels are adjacent");
            let Some(taps) = weights.of(roi) else {
                target.fill(set.rois[roi].value_without_pixels());
                continue;
            };
            for (group, target) in target.chunks_mut(GROUP).enumerate() {
                let (data, mut sums) = (&data[group * GROUP * pixels.channel_stride..], [F::ZERO; GROUP]);
                bin::pool(simd, [taps.rows.of(row), taps.columns.of(column)], data, pixels, &mut sums[..pixels.depth.min(GROUP)]);
                target.copy_from_slice(&sums[..target.len()]);
            }
        });
        Ok(())
    })?;
    copy_in_parallel(View::with_strides(&by_bin, output.shape(), &by_bin_strides(output.shape()))?, output)
}

pub(super) fn backward<F: Real>(
    set: &RoiSet,
    weights: &Weights<F>,
    order: Order,
    grad_output: View,
    grad_input: ViewMut,
) -> Result<()> {
    let workload = workload(set, weights)?;
    let schedule = backward::Schedule::new(&workload, order, &[*grad_input.layout()]);
    let strides = by_bin_strides(grad_output.shape());
    let by_bin = bin::padded_gradient::<F>(grad_output, strides)?;
    schedule.run::<F>(vec![grad_input], &|sums, pixels, block, rois| {
        let (row, column) = (block.part / set.bins[1], block.part % set.bins[1]);
        let grads = &by_bin[block.part * strides[3] + block.index * schedule.width..];
        dispatch!(simd => for &roi in rois {
            if let Some(taps) = weights.of(roi) {
                for first in (0..pixels.channels).step_by(GROUP) {
                    let grads = &grads[roi * strides[0] + first..];
                    bin::spread(simd, [taps.rows.of(row), taps.columns.of(column)], grads, pixels, &mut sums[first..]);
                }
            }
        });
        Ok(())
    })
}
