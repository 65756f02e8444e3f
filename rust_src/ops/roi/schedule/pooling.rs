//! Forward and backward of a RoI operator whose bins are weighted sums of pixels.

use super::{Footprint, Order, Pixels, Prefetcher, Workload, backward, forward};
use crate::cpu::copy::copy;
use crate::cpu::pages;
use crate::memory::Scratch;
use crate::ops::roi::regions::{Region, RoiSet};
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// How one RoI's bins come from a block's pixels. A `tile` is `[row, column, depth]`, and `line` is scratch.
pub(crate) trait Pooling<F>: Sync {
    fn footprints(&self) -> &[Footprint];
    /// The pixels that `line` must hold for any of `rois`.
    fn line_len(&self, rois: &[usize]) -> usize;
    /// Fills `tile`, or returns false if the RoI reads nothing.
    fn pool(
        &self,
        roi: usize,
        data: &[F],
        pixels: &Pixels,
        line: &mut [F],
        tile: &mut [F],
        prefetcher: Prefetcher,
    ) -> bool;
    /// Adds the gradient of [`Self::pool`] to the rows of `sums` that `pixels` covers.
    fn spread(&self, roi: usize, tile: &[F], pixels: &Pixels, line: &mut [F], sums: &mut [F], prefetcher: Prefetcher);
}

pub(crate) fn forward<F: Real>(
    set: &RoiSet<impl Region>,
    pooling: &dyn Pooling<F>,
    order: Order,
    maps: &[View],
    mut output: ViewMut,
) -> Result<()> {
    pages::fault_in(&mut output)?;
    let workload = Workload::new(set, pooling.footprints(), 1)?;
    let schedule = forward::Schedule::new::<F>(&workload, order, maps)?;
    let output = Tiles::new(output, [1, schedule.width])?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[pooling.line_len(rois), pixels.depth])?;
        let mut tile = Scratch::<F>::new(&[workload.bins, pixels.depth])?;
        for &roi in rois {
            let mut target = output.claim([roi, block.index]).select(0, 0);
            let prefetcher = Prefetcher::new(target.as_mut_ptr(), target.layout());
            let mut pool = |tile: &mut [F], prefetcher| {
                if !pooling.pool(roi, data, pixels, &mut line, tile, prefetcher) {
                    tile.fill(set.rois[roi].value_without_pixels());
                }
            };
            match target.reborrow().permute([1, 2, 0]).into_slice::<F>().filter(|_| pixels.depth == pixels.channels) {
                // The result lies as a tile does.
                Some(target) => pool(target, prefetcher.skip(set.bins[1])),
                None => {
                    pool(&mut tile, prefetcher);
                    copy(pixels.tile(&tile, set.bins)?, target);
                }
            }
        }
        Ok(())
    })
}

pub(crate) fn backward<F: Real>(
    set: &RoiSet<impl Region>,
    pooling: &dyn Pooling<F>,
    order: Order,
    grad_output: View,
    grad_maps: Vec<ViewMut>,
) -> Result<()> {
    let layouts: Vec<_> = grad_maps.iter().map(|map| *map.layout()).collect();
    let workload = Workload::new(set, pooling.footprints(), 1)?;
    let schedule = backward::Schedule::new(&workload, order, &layouts);
    schedule.run::<F>(grad_maps, &|sums, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[pooling.line_len(rois), pixels.depth])?;
        let mut tile = Scratch::<F>::zeroed(&[workload.bins, pixels.depth])?;
        let first = block.index * schedule.width;
        let grad_output = grad_output.narrow(1, first..first + pixels.channels);
        for (position, &roi) in rois.iter().enumerate() {
            let next = grad_output.select(0, *rois.get(position + 1).unwrap_or(&roi));
            copy(grad_output.select(0, roi), pixels.tile_mut(&mut tile, set.bins)?);
            pooling.spread(roi, &tile, pixels, &mut line, sums, Prefetcher::new(next.as_ptr(), next.layout()));
        }
        Ok(())
    })
}
