//! Forward and backward of a RoI operator whose bins are weighted sums of pixels.

use super::{Footprint, GROUP, Order, Pixels, Prefetcher, Traffic, Workload, backward, forward};
use crate::cpu::copy::copy;
use crate::cpu::pages;
use crate::cpu::stream::{BYPASSES_CACHES, Streamer};
use crate::memory::{self, Scratch};
use crate::ops::roi::forcing;
use crate::ops::roi::regions::{Region, RoiSet};
use crate::real::Real;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Most of a result of this size has left the caches before anything reads it.
const STREAMED_BYTES: usize = 16 << 20;
/// A RoI's share of a block waits in scratch to be streamed, which pays only while it fits L2.
const MOST_SHARE_BYTES: usize = 1 << 20;

/// A block's channels of one RoI's bins, row by row. Each bin starts `stride` after the last.
#[derive(Clone, Copy)]
pub(crate) struct Bins<'a, F> {
    pub values: &'a [F],
    pub stride: usize,
}

impl<'a, F: Real> Bins<'a, F> {
    /// `None` unless `view`, which is `[channel, row, column]`, has its channels adjacent and in whole groups.
    fn in_place(view: View<'a>) -> Option<Self> {
        let (&[channels, _, columns], &[1, by_row, stride]) = (view.shape(), view.layout().strides()) else {
            return None;
        };
        let suits = channels.is_multiple_of(GROUP) && stride.is_multiple_of(GROUP) && by_row == columns * stride;
        view.span().filter(|_| suits).map(|values| Self { values, stride })
    }
}

/// How one RoI's bins come from a block's pixels. A `tile` is `[row, column, depth]`, and `line` is scratch.
pub(crate) trait Pooling<F>: Sync {
    fn footprints(&self) -> &[Footprint];
    /// The pixels that `line` must hold for any of `rois`.
    fn line_len(&self, rois: &[usize]) -> usize;
    /// Fills `tile`, or returns false if the RoI reads nothing.
    fn pool(&self, roi: usize, data: &[F], pixels: &Pixels, line: &mut [F], tile: &mut [F], traffic: Traffic) -> bool;
    /// Adds the gradient of [`Self::pool`] to the rows of `sums` that `pixels` covers.
    fn spread(
        &self,
        roi: usize,
        grads: Bins<F>,
        pixels: &Pixels,
        line: &mut [F],
        sums: &mut [F],
        prefetcher: Prefetcher,
    );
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
    // Each RoI's share of a block is then one stretch. Streaming gains nothing for a channels-last result.
    let can_stream = output.dtype() == F::DTYPE && output.layout().is_row_major();
    let is_large = output.layout().len() * size_of::<F>() >= STREAMED_BYTES;
    let share_bytes = schedule.width.min(output.shape()[1]) * workload.bins * size_of::<F>();
    let pays = BYPASSES_CACHES && is_large && share_bytes <= MOST_SHARE_BYTES;
    let is_streamed = can_stream && forcing::takes("streamed", pays);
    let output = Tiles::new(output, [1, schedule.width])?;
    schedule.run::<F>(&|data, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[pooling.line_len(rois), pixels.depth])?;
        let mut tile = Scratch::<F>::new(&[workload.bins, pixels.depth])?;
        let mut pool = |roi: usize, tile: &mut [F], traffic: Traffic| {
            if !pooling.pool(roi, data, pixels, &mut line, tile, traffic) {
                tile.fill(set.rois[roi].value_without_pixels());
            }
        };
        let targets = rois.iter().map(|&roi| (roi, output.claim([roi, block.index]).select(0, 0)));
        if is_streamed {
            // Claiming is an atomic operation, which would wait for the streamed stores before it.
            let targets = memory::collect(
                targets.map(|(roi, target)| (roi, target.into_slice().expect("the result is row-major"))),
            )?;
            let shape = [pixels.channels, set.bins[0], set.bins[1]];
            let (mut share, mut waiting) = (Scratch::<F>::new(&shape)?, &mut [][..]);
            return Streamer::scope(|streamer| {
                for (roi, target) in targets {
                    let earlier = std::mem::replace(&mut waiting, target);
                    let source = &share[..earlier.len()];
                    streamer.copy_during(source, earlier, |backlog| pool(roi, &mut tile, Traffic::Stream(backlog)));
                    copy(pixels.tile(&tile, set.bins)?, ViewMut::new(&mut share, &shape)?);
                }
                streamer.copy_during(&share[..waiting.len()], waiting, |_| {});
                Ok(())
            });
        }
        for (roi, mut target) in targets {
            let prefetcher = Prefetcher::new(target.as_mut_ptr(), target.layout());
            match target.reborrow().permute([1, 2, 0]).into_slice::<F>().filter(|_| pixels.depth == pixels.channels) {
                // The result lies as a tile does.
                Some(target) => pool(roi, target, Traffic::Fetch(prefetcher.skip(set.bins[1]))),
                None => {
                    pool(roi, &mut tile, Traffic::Fetch(prefetcher));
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
    let schedule = backward::Schedule::new(&workload, order, &layouts).with_spare_bands();
    schedule.run::<F>(grad_maps, &|sums, pixels, block, rois| {
        let mut line = Scratch::<F>::new(&[pooling.line_len(rois), pixels.depth])?;
        let first = block.index * schedule.width;
        let grad_output = grad_output.narrow(1, first..first + pixels.channels);
        let is_in_place = Bins::<F>::in_place(grad_output.select(0, rois[0])).is_some();
        let mut tile = Scratch::<F>::zeroed(&[if is_in_place { 0 } else { workload.bins }, pixels.depth])?;
        for (position, &roi) in rois.iter().enumerate() {
            let own = grad_output.select(0, roi);
            let (grads, prefetcher) = if let Some(grads) = Bins::in_place(own) {
                (grads, Prefetcher::new(own.as_ptr(), own.layout()).skip(set.bins[1]))
            } else {
                let next = grad_output.select(0, *rois.get(position + 1).unwrap_or(&roi));
                copy(own, pixels.tile_mut(&mut tile, set.bins)?);
                (Bins { values: &tile[..], stride: pixels.depth }, Prefetcher::new(next.as_ptr(), next.layout()))
            };
            pooling.spread(roi, grads, pixels, &mut line, sums, prefetcher);
        }
        Ok(())
    })
}
