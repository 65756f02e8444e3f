//! Forward and backward of a RoI operator whose bins are weighted sums of pixels.

use super::weights::Weights;
use super::{Upcoming, Workload, backward, forward, separable};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::geometry::roi::RoiSet;
use crate::memory::Scratch;
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

pub(crate) fn forward<F: Real>(set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
    let weights = Weights::<F>::new(set)?;
    let workload = Workload::new(set, &weights.footprints);
    let schedule = forward::Schedule::new::<F>(&workload, maps)?;
    let output = Tiles::new(output, [1, schedule.width])?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[weights.most_slots(rois), pixels.depth])?;
        let mut tile = Scratch::<F>::new(&[workload.bins, pixels.depth])?;
        for &roi in rois {
            let mut target = output.claim([roi, block.index]).select(0, 0);
            let upcoming = Upcoming::new(target.as_mut_ptr(), target.layout());
            match weights.of(roi) {
                Some(taps) => {
                    dispatch!(simd => separable::pool(simd, taps, data, pixels, &mut line, &mut tile, upcoming))
                }
                None => tile.fill(set.rois[roi].value_without_pixels()),
            }
            copy(pixels.tile(&tile, set.bins)?, target);
        }
        Ok(())
    })
}

pub(crate) fn backward<F: Real>(set: &RoiSet, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()> {
    let layouts: Vec<_> = grad_maps.iter().map(|map| *map.layout()).collect();
    let weights = Weights::<F>::new(set)?;
    let workload = Workload::new(set, &weights.footprints);
    let schedule = backward::Schedule::new(&workload, &layouts);
    schedule.run::<F>(grad_maps, &|sums, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[weights.most_slots(rois), pixels.depth])?;
        let mut tile = Scratch::<F>::zeroed(&[workload.bins, pixels.depth])?;
        let first = block.index * schedule.width;
        let grad_output = grad_output.narrow(1, first..first + pixels.channels);
        for (position, &roi) in rois.iter().enumerate() {
            let next = grad_output.select(0, *rois.get(position + 1).unwrap_or(&roi));
            let upcoming = Upcoming::new(next.as_ptr(), next.layout());
            if let Some(taps) = weights.of(roi) {
                copy(grad_output.select(0, roi), pixels.tile_mut(&mut tile, set.bins)?);
                dispatch!(simd => separable::spread(simd, taps, &tile, pixels, &mut line, sums, upcoming));
            }
        }
        Ok(())
    })
}
