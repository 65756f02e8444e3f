//! A task has a band of a channels-last map, and so reads each cache line of it once.
//!
//! It goes down the band a row at a time. The row is transposed in cache, so that each bin's channels are adjacent, and
//! then meets every row of bins that reads it. Going forward, bins that reach into two bands get a sum from each.

use std::ops::Range;

use super::bin;
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::roi::regions::RoiSet;
use crate::ops::roi::schedule::{GROUP, Order, Pixels, Window};
use crate::ops::roi::weights::{AxisTaps, Tap, Weights};
use crate::real::Real;
use crate::tensor::{Layout, Tiles};
use crate::{Result, View, ViewMut};

const ENOUGH_TASKS: usize = 16;
/// With fewer channels to a bin, vectors would be mostly padding, and a row stays as it lies.
const LEAST_INTERLEAVED: usize = 8;
/// RoIs go in rounds, whose sums take no more than this or than the map.
const SUMS_BYTES: usize = 16 << 20;
/// RoIs in a task that adds those sums up.
const BATCH: usize = 16;

/// One row of a RoI's bins, as far as it lies in one band.
#[derive(Clone, Copy)]
struct Strip<'a, F> {
    roi: usize,
    first_bin: usize,
    rows: &'a [Tap<F>],
    columns: AxisTaps<'a, F>,
}

impl<'a, F> Strip<'a, F> {
    /// Removes and returns the rows above `end`.
    #[inline(always)]
    fn take_above(&mut self, end: usize) -> &'a [Tap<F>] {
        let above;
        (above, self.rows) = self.rows.split_at(self.rows.iter().take_while(|row| (row.pixel as usize) < end).count());
        above
    }
}

/// How a map is cut into tasks.
struct Bands<'a, F> {
    set: &'a RoiSet,
    weights: &'a Weights<F>,
    /// Of each bin.
    channels: usize,
    images: usize,
    size: [usize; 2],
    blocks: usize,
    rows: usize,
    per_image: usize,
}

impl<'a, F: Real> Bands<'a, F> {
    fn new(set: &'a RoiSet, weights: &'a Weights<F>, map: &Layout, least_rows: usize) -> Result<Self> {
        let [images, channels, height, width] = map.dims("input", "[N, C, H, W]")?;
        let channels = channels / (set.bins[0] * set.bins[1]);
        let blocks = channels.div_ceil(GROUP);
        let rows = height.div_ceil(ENOUGH_TASKS.div_ceil(images * blocks)).max(least_rows);
        Ok(Self {
            set,
            weights,
            channels,
            images,
            size: [height, width],
            blocks,
            rows,
            per_image: height.div_ceil(rows),
        })
    }

    /// For each band of each image, the strips of `rois` in order.
    fn strips(&self, rois: Range<usize>) -> Result<Vec<Vec<Strip<'a, F>>>> {
        let mut lists = memory::filled(Vec::new(), self.images * self.per_image)?;
        for mut strip in whole_strips(self.weights, rois) {
            while let Some(top) = strip.rows.first() {
                let band = top.pixel as usize / self.rows;
                let list = &mut lists[self.set.rois[strip.roi].image * self.per_image + band];
                memory::push(list, Strip { rows: strip.take_above((band + 1) * self.rows), ..strip })?;
            }
        }
        Ok(lists)
    }

    fn rows_of(&self, band: usize) -> Range<usize> {
        band % self.per_image * self.rows..self.size[0].min((band % self.per_image + 1) * self.rows)
    }

    /// How the first bin of a block lies in a [`Row`], and how far it is to the next bin.
    fn pixels(&self, block: usize) -> (Pixels, usize) {
        let order = if self.channels < LEAST_INTERLEAVED { Order::Planar } else { Order::Interleaved };
        let window = Window { rows: 0..self.size[0], columns: 0..self.size[1] };
        let packed = Pixels::packed(order, window, GROUP.min(self.channels - block * GROUP));
        let bins = self.set.bins[0] * self.set.bins[1];
        let (channel_stride, bin_stride) = if order == Order::Planar { (bins, 1) } else { (1, packed.depth) };
        (Pixels { row_stride: 0, pixel_stride: bins * packed.depth, channel_stride, ..packed }, bin_stride)
    }

    fn row(&self, block: usize) -> Result<Row<F>> {
        let (pixels, bin_stride) = self.pixels(block);
        Ok(Row {
            data: Scratch::zeroed(&[self.size[1], pixels.pixel_stride])?,
            shape: [pixels.channels, self.set.bins[0] * self.set.bins[1], self.size[1]],
            strides: [pixels.channel_stride, bin_stride, pixels.pixel_stride],
            pixels,
        })
    }
}

fn whole_strips<F: Real>(weights: &Weights<F>, rois: Range<usize>) -> impl Iterator<Item = Strip<'_, F>> {
    rois.filter_map(|roi| Some((roi, weights.of(roi)?))).flat_map(|(roi, taps)| {
        let columns = taps.columns;
        (0..taps.rows.bins).map(move |row| Strip {
            roi,
            first_bin: row * columns.bins,
            rows: taps.rows.of(row),
            columns,
        })
    })
}

/// A block of channels of one row of the map, as `[channel, bin, column]`.
struct Row<F> {
    data: Scratch<F>,
    shape: [usize; 3],
    strides: [usize; 3],
    pixels: Pixels,
}

pub(super) fn forward<F: Real>(set: &RoiSet, weights: &Weights<F>, map: View, output: ViewMut) -> Result<()> {
    let (count, bins, cycles) = (set.rois.len(), set.bins[0] * set.bins[1], map.layout().len());
    let height = |strip: Strip<F>| Some((strip.rows.last()?.pixel - strip.rows[0].pixel) as usize);
    let bands =
        Bands::new(set, weights, map.layout(), whole_strips(weights, 0..count).filter_map(height).max().unwrap_or(0))?;
    let (map, output) = (map.split(1, bands.channels, bins), Tiles::new(output, [1, GROUP])?);
    let (blocks, depth) = (bands.blocks, bands.pixels(0).0.depth);
    let strip_len = set.bins[1] * depth;
    let round = (map.layout().len().max(SUMS_BYTES / size_of::<F>()) / (2 * bins * blocks * depth)).max(1);

    for first in (0..count).step_by(round) {
        let rois = first..count.min(first + round);
        let lists = bands.strips(rois.clone())?;
        let sums = executor::map(lists.len() * blocks, cycles, |task| {
            let (band, block) = (task / blocks, task % blocks);
            let (mut strips, mut row) = (memory::collect(lists[band].iter().copied())?, bands.row(block)?);
            let map = map.select(0, band / bands.per_image).narrow(0, block * GROUP..block * GROUP + row.shape[0]);
            let mut sums = Scratch::<F>::zeroed(&[strips.len(), strip_len])?;
            while let Some(y) = strips.iter().filter_map(|strip| Some(strip.rows.first()?.pixel as usize)).min() {
                copy(map.select(2, y), ViewMut::with_strides(&mut row.data, &row.shape, &row.strides)?);
                dispatch!(simd => for (strip, sums) in strips.iter_mut().zip(sums.chunks_exact_mut(strip_len)) {
                    let rows = strip.take_above(y + 1);
                    if rows.is_empty() {
                        continue;
                    }
                    for column in 0..strip.columns.bins {
                        let data = &row.data[(strip.first_bin + column) * row.strides[1]..];
                        bin::pool(simd, [rows, strip.columns.of(column)], data, &row.pixels, &mut sums[column * depth..][..depth]);
                    }
                });
            }
            Ok(sums)
        })?;

        executor::for_each(rois.clone().step_by(BATCH), rois.len() * bins * blocks * depth, |first| {
            let mut tile = Scratch::<F>::new(&[bins, depth])?;
            for (roi, block) in
                (first..rois.end.min(first + BATCH)).flat_map(|roi| (0..blocks).map(move |block| (roi, block)))
            {
                tile.fill(set.rois[roi].value_without_pixels());
                for band in set.rois[roi].image * bands.per_image..(set.rois[roi].image + 1) * bands.per_image {
                    let start = lists[band].partition_point(|strip| strip.roi < roi);
                    let strips = lists[band][start..].iter().take_while(|strip| strip.roi == roi);
                    for (strip, sums) in
                        strips.zip(sums[band * blocks + block][start * strip_len..].chunks_exact(strip_len))
                    {
                        tile[strip.first_bin * depth..].iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum);
                    }
                }
                copy(bands.pixels(block).0.tile(&tile, set.bins)?, output.claim([roi, block]).select(0, 0));
            }
            Ok(())
        })?;
    }
    Ok(())
}

pub(super) fn backward<F: Real>(
    set: &RoiSet,
    weights: &Weights<F>,
    grad_output: View,
    grad_input: ViewMut,
) -> Result<()> {
    let bands = Bands::new(set, weights, grad_input.layout(), 1)?;
    let (lists, cycles) = (bands.strips(0..set.rois.len())?, grad_input.layout().len());
    let (channels, bins) = (bands.channels, set.bins[0] * set.bins[1]);
    let grads = bin::padded_gradient::<F>(grad_output, [bins * channels, 1, set.bins[1] * channels, channels])?;
    let target = Tiles::new(grad_input.split(1, channels, bins), [1, GROUP, bins, bands.rows])?;
    executor::for_each(0..lists.len() * bands.blocks, cycles, |task| {
        let (band, block) = (task / bands.blocks, task % bands.blocks);
        let (mut strips, mut row) = (memory::collect(lists[band].iter().copied())?, bands.row(block)?);
        let mut target = target.claim([band / bands.per_image, block, 0, band % bands.per_image]).select(0, 0);
        for (nth, y) in bands.rows_of(band).enumerate() {
            if nth > 0 {
                row.data.fill(F::ZERO);
            }
            dispatch!(simd => for strip in &mut strips {
                let rows = strip.take_above(y + 1);
                if rows.is_empty() {
                    continue;
                }
                for column in 0..strip.columns.bins {
                    let bin = strip.first_bin + column;
                    let grads = &grads[(strip.roi * bins + bin) * channels + block * GROUP..];
                    bin::spread(simd, [rows, strip.columns.of(column)], grads, &row.pixels, &mut row.data[bin * row.strides[1]..]);
                }
            });
            copy(View::with_strides(&row.data, &row.shape, &row.strides)?, target.reborrow().select(2, nth));
        }
        Ok(())
    })
}
