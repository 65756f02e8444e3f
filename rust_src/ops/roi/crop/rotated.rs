//! Crops of rotated boxes, which go sample by sample.
//!
//! A batch is the same sample of neighbouring bins. If bins have many samples, it is a stretch of neighbouring samples
//! instead, and only those that may be on the image are visited.

use std::ops::Range;

use fearless_simd::Simd;

use super::cpu::Crop;
use super::image::{CHANNELS, Image};
use super::samples::{BATCH, Sampler, Values};
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::dtype::Scalar;
use crate::memory::Scratch;
use crate::ops::roi::lattice::{Lattice, Rotated, Stretch};
use crate::ops::roi::regions::{Roi, RoiSet};
use crate::real::{Real, V};
use crate::vector::{LANES, Vector};
use crate::{Result, View, ViewMut};

/// The rows of a batch of bins that are made before they are copied out. They fit L1, with the pixels that they read.
const TILE_ROWS: usize = 8;
/// The most samples of a bin that are summed in the working type.
const FEW_SAMPLES: f64 = 16.0;

impl Crop for Rotated {
    type Samples = Lattice;

    fn samples(set: &RoiSet<Self>, roi: &Roi<Self>) -> Result<Option<Lattice>> {
        Ok(Lattice::new(set, roi))
    }

    fn window(lattice: &Lattice) -> [Range<usize>; 2] {
        lattice.window.clone()
    }

    fn crop<T: Stored>(
        lattice: &Lattice,
        image: &Image<T>,
        bins: [usize; 2],
        first: usize,
        mut target: ViewMut,
    ) -> Result<()> {
        let (mut grid, rows) = (Grid { lattice, bins, sampler: Sampler::new(lattice, image)? }, target.shape()[1]);
        let mut tile = Scratch::<Values<T::Real>>::new(&[TILE_ROWS])?;
        for left in (0..bins[1]).step_by(BATCH) {
            for top in (0..rows).step_by(TILE_ROWS) {
                let (own_rows, columns) = (top..rows.min(top + TILE_ROWS), left..bins[1].min(left + BATCH));
                dispatch!(simd => for (row, line) in own_rows.clone().zip(tile.iter_mut()) {
                    let share = grid.sum_row(simd, first + row, columns.clone(), line);
                    normalise(simd, image, share, columns.len(), line);
                });
                let shape = [image.channels, own_rows.len(), columns.len()];
                let made =
                    View::with_strides(tile.as_flattened().as_flattened(), &shape, &[BATCH, CHANNELS * BATCH, 1])?;
                copy(made, target.reborrow().narrow(1, own_rows).narrow(2, columns));
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn normalise<S: Simd, T: Stored>(simd: S, image: &Image<T>, share: f64, count: usize, line: &mut Values<T::Real>) {
    let share = V::<T::Real, S>::splat(simd, T::Real::from_f64(share));
    for (channel, sums) in line[..image.channels].iter_mut().enumerate() {
        let (mean, factor) = (Vector::splat(simd, image.mean[channel]), Vector::splat(simd, image.factor[channel]));
        for sums in &mut sums.as_chunks_mut().0[..count.div_ceil(LANES)] {
            ((V::<T::Real, S>::load(simd, sums) * share - mean) * factor).store(sums);
        }
    }
}

/// The bins of one box.
struct Grid<'a, T: Stored> {
    lattice: &'a Lattice,
    bins: [usize; 2],
    sampler: Sampler<'a, T>,
}

impl<T: Stored> Grid<'_, T> {
    /// The first sample of a bin along a side, in steps from the centre.
    #[inline(always)]
    fn first_sample(&self, side: usize, bin: usize) -> f64 {
        (bin as f64 - self.bins[side] as f64 / 2.0) * self.lattice.sides[side].samples + 0.5
    }

    /// The part of `all` that is in these `bins` along a side.
    #[inline(always)]
    fn part_in(&self, all: Stretch, side: usize, bins: Range<usize>) -> Stretch {
        let first = all.first.max(self.first_sample(side, bins.start));
        let end = (all.first + all.count as f64).min(self.first_sample(side, bins.end));
        Stretch { first, count: ((end - first) as usize).min(all.count) }
    }

    /// Fills `line` with these bins of a row, and returns the factor that is still to be applied to them.
    #[inline(always)]
    fn sum_row<S: Simd>(&mut self, simd: S, row: usize, columns: Range<usize>, line: &mut Values<T::Real>) -> f64 {
        let (lattice, [down, across]) = (self.lattice, self.lattice.sides);
        if lattice.samples_per_bin() > FEW_SAMPLES {
            self.average_row(simd, row, columns, line);
            return 1.0;
        }
        for nth_row in 0..down.samples as u32 {
            let origin = lattice.middle_of(self.first_sample(0, row) + f64::from(nth_row));
            for nth in 0..across.samples as u32 {
                let steps = [self.first_sample(1, columns.start) + f64::from(nth), across.samples];
                self.sampler.sample(simd, origin, steps, columns.len(), nth_row + nth == 0, line);
            }
        }
        lattice.samples_per_bin().recip()
    }

    #[inline(always)]
    fn average_row<S: Simd>(&mut self, simd: S, row: usize, columns: Range<usize>, line: &mut Values<T::Real>) {
        let (lattice, mut totals) = (self.lattice, [[0.0; CHANNELS]; BATCH]);
        let (rows, totals) = (self.part_in(lattice.rows(), 0, row..row + 1), &mut totals[..columns.len()]);
        let (first_of_all, bins_per_sample) = (self.first_sample(1, columns.start), lattice.sides[1].samples.recip());
        // The channels that the image lacks are summed too.
        *line = [[T::Real::ZERO; BATCH]; CHANNELS];
        for nth_row in 0..rows.count {
            let origin = lattice.middle_of(rows.first + nth_row as f64);
            let own = self.part_in(lattice.columns(origin, [-1.0, lattice.map[0]]), 1, columns.clone());
            for start in (0..own.count).step_by(BATCH) {
                let (first, count) = (own.first + start as f64, BATCH.min(own.count - start));
                self.sampler.sample(simd, origin, [first, 1.0], count, true, line);
                for nth in 0..count {
                    let bin = ((first - first_of_all + (nth as f64 + 0.5)) * bins_per_sample) as u32 as usize;
                    for (total, values) in totals[bin.min(columns.len() - 1)].iter_mut().zip(&*line) {
                        *total += values[nth].to_f64();
                    }
                }
            }
        }
        for (channel, means) in line.iter_mut().enumerate() {
            for (mean, totals) in means.iter_mut().zip(&*totals) {
                *mean = T::Real::from_f64(totals[channel] / lattice.samples_per_bin());
            }
        }
    }
}
