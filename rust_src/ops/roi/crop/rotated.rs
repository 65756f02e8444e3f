//! Crops of rotated boxes. Eight samples are placed, gathered and blended at a time.
//!
//! They are the same sample of eight neighbouring bins. If a bin has very many, they are neighbours within the bin
//! instead, and only those that may be on the image are visited.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, u64x8};

use super::cpu::Crop;
use super::image::{CHANNELS, Image, Octet, Pixel};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::dtype::Scalar;
use crate::memory::Scratch;
use crate::ops::roi::regions::{Roi, RoiSet};
use crate::ops::roi::rotated::lattice::{Lattice, Rotated, Side, Stretch, neighbours};
use crate::real::Real;
use crate::{Result, View, ViewMut};

const BATCH: usize = 8;
/// The rows and columns of bins that are made before they are copied out. They fit L1, with the pixels that they read.
const TILE: [usize; 2] = [16, 128];
/// The most samples down and across a bin that are summed in the working type. Longer sums would lose accuracy.
const SHORT_SUMS: [f64; 2] = [48.0, 16.0];

impl Crop for Rotated {
    type Samples = Lattice;

    fn samples(set: &RoiSet<Self>, roi: &Roi<Self>) -> Option<Lattice> {
        Lattice::new(set, roi)
    }

    fn window(lattice: &Lattice) -> [Range<usize>; 2] {
        lattice.window.clone()
    }

    fn crop<T: Pixel>(
        lattice: &Lattice,
        image: &Image<T>,
        bins: [usize; 2],
        first: usize,
        mut target: ViewMut,
    ) -> Result<()> {
        let (sampler, rows) = (Sampler { lattice, image, bins }, target.shape()[1]);
        let has_short_sums = (0..2).all(|side| lattice.sides[side].samples <= SHORT_SUMS[side]);
        let mut tile = Scratch::<[T::Real; TILE[1]]>::new(&[TILE[0], CHANNELS])?;
        for top in (0..rows).step_by(TILE[0]) {
            for left in (0..bins[1]).step_by(TILE[1]) {
                let (own_rows, columns) = (top..rows.min(top + TILE[0]), left..bins[1].min(left + TILE[1]));
                let lines = own_rows.clone().zip(tile.as_chunks_mut::<CHANNELS>().0);
                if has_short_sums {
                    dispatch!(simd => for (row, line) in lines {
                        sampler.across_bins(simd, first + row, columns.clone(), line);
                    });
                } else {
                    dispatch!(simd => for (row, line) in lines {
                        sampler.within_bins(simd, first + row, columns.clone(), line);
                    });
                }
                let shape = [image.channels, own_rows.len(), columns.len()];
                let made = View::with_strides(tile.as_flattened(), &shape, &[TILE[1], CHANNELS * TILE[1], 1])?;
                copy(made, target.reborrow().narrow(1, own_rows).narrow(2, columns));
            }
        }
        Ok(())
    }
}

struct Sampler<'a, T: Pixel> {
    lattice: &'a Lattice,
    image: &'a Image<'a, T>,
    bins: [usize; 2],
}

/// Each channel of some bins of one row.
type Line<F> = [[F; TILE[1]]; CHANNELS];

impl<T: Pixel> Sampler<'_, T> {
    /// The first sample of a bin along a side, in steps from the centre.
    #[inline(always)]
    fn first_sample(&self, side: usize, bin: usize) -> f64 {
        (bin as f64 - self.bins[side] as f64 / 2.0) * self.lattice.sides[side].samples + 0.5
    }

    /// The part of `all` that is in a bin along a side.
    #[inline(always)]
    fn part_in_bin(&self, all: Stretch, side: usize, bin: usize) -> Stretch {
        let (start, Side { samples, .. }) = (self.first_sample(side, bin), self.lattice.sides[side]);
        let first = all.first.max(start);
        Stretch {
            first,
            count: (((all.first + all.count as f64).min(start + samples) - first) as usize).min(all.count),
        }
    }

    #[inline(always)]
    fn across_bins<S: Simd>(&self, simd: S, row: usize, columns: Range<usize>, line: &mut Line<T::Real>) {
        let (image, [down, across]) = (self.image, self.lattice.sides);
        let (zeros, share) =
            ([Octet::<T, S>::splat(simd, T::Real::ZERO); CHANNELS], self.lattice.samples_per_bin().recip());
        let lanes = f64x8::from_fn(simd, |lane| lane as f64) * across.samples;
        for (batch, column) in columns.step_by(BATCH).enumerate() {
            let mut sums = zeros;
            for nth_row in 0..down.samples as u32 {
                let (origin, mut row_sums) =
                    (self.lattice.middle_of(self.first_sample(0, row) + f64::from(nth_row)), zeros);
                for nth in 0..across.samples as u32 {
                    let values = self.sample(simd, origin, lanes + (self.first_sample(1, column) + f64::from(nth)));
                    for channel in 0..CHANNELS {
                        row_sums[channel] += values[channel];
                    }
                }
                for channel in 0..CHANNELS {
                    sums[channel] += row_sums[channel];
                }
            }
            for channel in 0..CHANNELS {
                let values = (sums[channel] * T::Real::from_f64(share) - image.mean[channel]) * image.factor[channel];
                values.store_slice(&mut line[channel][batch * BATCH..][..BATCH]);
            }
        }
    }

    #[inline(always)]
    fn within_bins<S: Simd>(&self, simd: S, row: usize, columns: Range<usize>, line: &mut Line<T::Real>) {
        let (lattice, lanes) = (self.lattice, f64x8::from_fn(simd, |lane| lane as f64));
        let (rows, mut totals) = (self.part_in_bin(lattice.rows(), 0, row), [[0.0; CHANNELS]; TILE[1]]);
        for nth_row in 0..rows.count {
            let origin = lattice.middle_of(rows.first + nth_row as f64);
            let on_image = lattice.columns(origin, [-1.0, lattice.map[0]]);
            for (column, totals) in columns.clone().zip(&mut totals) {
                let (own, mut sums) = (self.part_in_bin(on_image, 1, column), [f64x8::splat(simd, 0.0); CHANNELS]);
                for start in (0..own.count).step_by(BATCH) {
                    // A position of NaN is off the image.
                    let is_own = lanes.simd_lt((own.count - start) as f64);
                    let steps = is_own.select(lanes + (own.first + start as f64), f64x8::splat(simd, f64::NAN));
                    for (sum, values) in sums.iter_mut().zip(self.sample(simd, origin, steps)) {
                        *sum += f64x8::from_fn(simd, |lane| values[lane].to_f64());
                    }
                }
                for (total, sum) in totals.iter_mut().zip(sums) {
                    *total += sum.as_slice().iter().sum::<f64>();
                }
            }
        }
        for (channel, line) in line.iter_mut().enumerate() {
            for (value, totals) in line[..columns.len()].iter_mut().zip(&totals) {
                let mean = T::Real::from_f64(totals[channel] / lattice.samples_per_bin());
                *value = (mean - self.image.mean[channel]) * self.image.factor[channel];
            }
        }
    }

    /// Each channel of the samples that are `steps` from `origin` along a row of the lattice. Off the image they are 0.
    #[inline(always)]
    fn sample<S: Simd>(&self, simd: S, origin: [f64; 2], steps: f64x8<S>) -> [Octet<T, S>; CHANNELS] {
        let (lattice, image) = (self.lattice, self.image);
        let ([y, x], is_read) = lattice.positions(origin, steps);
        let zeros = f64x8::splat(simd, 0.0);
        let (rows, row_weights) = neighbours(simd, is_read.select(y, zeros), &lattice.window[0]);
        let (columns, column_weights) = neighbours(simd, is_read.select(x, zeros), &lattice.window[1]);
        let mut values = [Octet::<T, S>::splat(simd, T::Real::ZERO); CHANNELS];
        for corner in 0..4 {
            let (row, column) = (corner / 2, corner % 2);
            let offsets = rows[row] * image.strides[0] as f64 + columns[column] * image.strides[1] as f64;
            let pixels = T::gather(simd, image, &integers(offsets - image.skipped as f64));
            let weights = narrowed::<S, T::Real>(simd, row_weights[row] * column_weights[column]);
            for channel in 0..CHANNELS {
                values[channel] = pixels[channel].mul_add(weights, values[channel]);
            }
        }
        if !is_read.all_true() {
            let is_read =
                narrowed::<S, T::Real>(simd, is_read.select(f64x8::splat(simd, 1.0), zeros)).simd_gt(T::Real::ZERO);
            for value in &mut values {
                *value = is_read.select(*value, Octet::<T, S>::splat(simd, T::Real::ZERO));
            }
        }
        values
    }
}

#[inline(always)]
fn narrowed<S: Simd, F: Real>(simd: S, values: f64x8<S>) -> F::Octet<S> {
    let (wide, mut narrow): ([f64; BATCH], _) = (values.into(), [F::ZERO; BATCH]);
    for lane in 0..BATCH {
        narrow[lane] = F::from_f64(wide[lane]);
    }
    F::Octet::from_slice(simd, &narrow)
}

/// Of whole numbers from 0 to 2⁵². Adding that much leaves them in the low bits, and AVX2 has no conversion.
#[inline(always)]
fn integers<S: Simd>(values: f64x8<S>) -> [u64; BATCH] {
    let bits: u64x8<S> = (values + (1u64 << 52) as f64).bitcast();
    (bits & ((1 << 52) - 1)).into()
}
