//! Pools rotated RoIs, and spreads their gradients back.
//!
//! Their sampling is not separable, so each sample adds its four pixels to its bin. With few samples and many channels,
//! the samples come from a list. Otherwise each block of channels places them again, which takes no memory.

use fearless_simd::prelude::*;

use super::samples::{List, Lists, Sample, for_each_sample};
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::prefetch;
use crate::ops::roi::lattice::{Lattice, Rotated};
use crate::ops::roi::regions::RoiSet;
use crate::ops::roi::schedule::pooling::{Bins, Pooling};
use crate::ops::roi::schedule::{
    Footprint, GROUP, Group, Order, Pixels, Prefetcher, Traffic, Window, add_scaled, groups, groups_mut,
};
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};
use crate::{Result, memory};

/// A bin with more samples than this keeps its rounding errors apart, or they would add up past the accuracy promised.
const LONG_SUM: u8 = 48;
/// A listed sample takes the memory of this many channels of a bin.
const CHANNELS_PER_SAMPLE: usize = 8;

pub(crate) struct Lattices<F> {
    lattices: Vec<Option<Lattice>>,
    lists: Lists<F>,
    footprints: Vec<Footprint>,
    bins: [usize; 2],
}

impl<F: Real> Lattices<F> {
    pub fn new(set: &RoiSet<Rotated>, channels: usize) -> Result<Self> {
        const BATCH: usize = 32;
        let count = set.rois.len();
        let (mut lattices, mut footprints) =
            (memory::collect((0..count).map(|_| None))?, memory::filled(Footprint::default(), count)?);
        let batches = set.rois.chunks(BATCH).zip(lattices.chunks_mut(BATCH)).zip(footprints.chunks_mut(BATCH));
        executor::for_each(batches, count.saturating_mul(500), |((rois, lattices), footprints)| {
            for ((roi, lattice), footprint) in rois.iter().zip(lattices).zip(footprints) {
                *lattice = Lattice::new(set, roi);
                *footprint = lattice.as_ref().map_or_else(Footprint::default, footprint_of);
            }
            Ok(())
        })?;
        // The lists are no larger than the result.
        let most = if channels > GROUP { (channels / CHANNELS_PER_SAMPLE).min(LONG_SUM.into()) } else { 0 };
        let lists = Lists::new(&lattices, set.bins, most as u8)?;
        Ok(Self { lattices, lists, footprints, bins: set.bins })
    }
}

fn footprint_of(lattice: &Lattice) -> Footprint {
    let [rows, columns] = lattice.window.clone();
    let per_row = (2.0 * lattice.sides[1].half).min(1024.0 + 2.0 * columns.len() as f64) as usize;
    // A read here takes about twice the cycles of a separable one.
    Footprint {
        window: Window { rows, columns },
        reads: (8 * per_row).saturating_mul(lattice.rows().count).min(1 << 28),
    }
}

fn has_long_sums(lattice: &Lattice) -> bool {
    lattice.samples_per_bin() > LONG_SUM.into()
}

#[inline(always)]
fn corners<F>(sample: &Sample<F>, pixels: &Pixels) -> [usize; 4] {
    let (upper, lower) = (pixels.row_offset(sample.rows[0]), pixels.row_offset(sample.rows[1]));
    let (left, right) = (pixels.column_offset(sample.columns[0]), pixels.column_offset(sample.columns[1]));
    [upper + left, upper + right, lower + left, lower + right]
}

/// Adds a sample of the group of channels that `data` starts with.
#[inline(always)]
fn add_sample<S: Simd, F: Real>(simd: S, sample: &Sample<F>, data: &[F], pixels: &Pixels, sums: &mut [V<F, S>; 2]) {
    for (corner, &weight) in corners(sample, pixels).into_iter().zip(sample.weights.as_flattened()) {
        let source: &Group<F> = &groups(&data[corner..corner + GROUP])[0];
        for half in 0..2 {
            sums[half] = V::<F, S>::load(simd, &source[half]).mul_add(Vector::splat(simd, weight), sums[half]);
        }
    }
}

impl<F: Real> Lattices<F> {
    /// For interleaved pixels. A bin is summed in registers.
    #[inline(always)]
    fn pool_listed<S: Simd>(
        &self,
        simd: S,
        list: List<F>,
        data: &[F],
        pixels: &Pixels,
        tile: &mut [F],
        mut traffic: Traffic,
    ) {
        for (bin, targets) in tile.chunks_exact_mut(pixels.depth).enumerate() {
            for (group, target) in groups_mut(targets).iter_mut().enumerate() {
                let data = &data[group * GROUP..];
                traffic.step(bin, group);
                // The hardware cannot follow a slanted walk.
                if bin + AHEAD < list.counts.len() {
                    for sample in list.in_bin(bin + AHEAD) {
                        let [first, .., last] = corners(&sample, pixels);
                        for at in [first, first + LANES, last, last + LANES] {
                            prefetch(data.as_ptr().wrapping_add(at));
                        }
                    }
                }
                let mut sums = [V::<F, S>::splat(simd, F::ZERO); 2];
                for sample in list.in_bin(bin) {
                    add_sample(simd, &sample, data, pixels, &mut sums);
                }
                sums[0].store(&mut target[0]);
                sums[1].store(&mut target[1]);
            }
        }
    }
}

/// How many bins ahead pixels are prefetched.
const AHEAD: usize = 2;

impl<F: Real> Pooling<F> for Lattices<F> {
    fn footprints(&self) -> &[Footprint] {
        &self.footprints
    }

    fn line_len(&self, rois: &[usize]) -> usize {
        let is_needed = rois.iter().any(|&roi| self.lattices[roi].as_ref().is_some_and(has_long_sums));
        if is_needed { self.bins[0] * self.bins[1] } else { 0 }
    }

    fn pool(
        &self,
        roi: usize,
        data: &[F],
        pixels: &Pixels,
        line: &mut [F],
        tile: &mut [F],
        mut traffic: Traffic,
    ) -> bool {
        let (Some(lattice), depth) = (&self.lattices[roi], pixels.depth) else { return false };
        if let Some(list) = self.lists.of(roi).filter(|_| pixels.order == Order::Interleaved) {
            dispatch!(simd => self.pool_listed(simd, list, data, pixels, tile, traffic));
            return true;
        }
        let errors = &mut line[..if has_long_sums(lattice) { tile.len() } else { 0 }];
        tile.fill(F::ZERO);
        errors.fill(F::ZERO);
        dispatch!(simd => for_each_sample(simd, lattice, self.bins, &pixels.window.rows, #[inline(always)] |sample: Sample<F>| {
            let bin = &mut tile[sample.bin * depth..][..depth];
            let mut errors = errors.get_mut(sample.bin * depth..(sample.bin + 1) * depth);
            if pixels.order == Order::Planar {
                let (corners, weights) = (corners(&sample, pixels), sample.weights.as_flattened());
                for (channel, sum) in bin.iter_mut().enumerate() {
                    let term = |corner: usize| weights[corner] * data[channel * pixels.channel_stride + corners[corner]];
                    let (before, value) = (*sum, (term(0) + term(1)) + (term(2) + term(3)));
                    *sum += value;
                    if let Some(errors) = &mut errors {
                        errors[channel] += before - *sum + value;
                    }
                }
                return;
            }
            for (group, target) in groups_mut(bin).iter_mut().enumerate() {
                traffic.step(sample.bin, group);
                let mut sums = [V::<F, _>::splat(simd, F::ZERO); 2];
                add_sample(simd, &sample, &data[group * GROUP..], pixels, &mut sums);
                for half in 0..2 {
                    let before = V::<F, _>::load(simd, &target[half]);
                    (before + sums[half]).store(&mut target[half]);
                    if let Some(errors) = &mut errors {
                        let error = &mut groups_mut(errors)[group][half];
                        (before - (before + sums[half]) + sums[half] + Vector::load(simd, error)).store(error);
                    }
                }
            }
        }));
        // The error of an infinite sum is NaN.
        tile.iter_mut().zip(errors).filter(|(_, error)| !error.is_nan()).for_each(|(sum, error)| *sum += *error);
        true
    }

    fn spread(
        &self,
        roi: usize,
        grads: Bins<F>,
        pixels: &Pixels,
        _line: &mut [F],
        sums: &mut [F],
        prefetcher: Prefetcher,
    ) {
        let Some(lattice) = &self.lattices[roi] else { return };
        dispatch!(simd => match self.lists.of(roi) {
            Some(list) => for bin in 0..list.counts.len() {
                prefetcher.fetch_whole(bin, pixels.depth);
                for sample in list.in_bin(bin) {
                    spread_sample(simd, sample, grads, pixels, sums);
                }
            },
            None => for_each_sample(simd, lattice, self.bins, &pixels.window.rows, #[inline(always)] |sample: Sample<F>| {
                prefetcher.fetch_whole(sample.bin, pixels.depth);
                spread_sample(simd, sample, grads, pixels, sums);
            }),
        });
    }
}

#[inline(always)]
fn spread_sample<S: Simd, F: Real>(simd: S, sample: Sample<F>, grads: Bins<F>, pixels: &Pixels, sums: &mut [F]) {
    let grads = &grads.values[sample.bin * grads.stride..][..pixels.depth];
    for (row, weights) in sample.rows.into_iter().zip(sample.weights) {
        if !pixels.window.rows.contains(&row) {
            continue;
        }
        for (column, weight) in sample.columns.into_iter().zip(weights) {
            let pixel = &mut sums[pixels.row_offset(row) + pixels.column_offset(column)..];
            if pixels.order == Order::Planar {
                grads
                    .iter()
                    .enumerate()
                    .for_each(|(channel, &grad)| pixel[channel * pixels.channel_stride] += weight * grad);
            } else {
                for (grads, sums) in groups(grads).iter().zip(groups_mut(pixel)) {
                    add_scaled(simd, grads.as_flattened(), weight, sums.as_flattened_mut());
                }
            }
        }
    }
}
