//! Pools rotated RoIs, and spreads their gradients back.
//!
//! Their sampling is not separable. Samples are placed a vector at a time, again for each block of channels, which
//! costs less than keeping them all. Each then adds its four pixels to its bin.

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, i32x8};

use super::linear::Pooling;
use super::{Footprint, Group, Order, Pixels, Upcoming, Window, groups, groups_mut};
use crate::cpu::simd::dispatch;
use crate::cpu::vector::{V, Vector};
use crate::geometry::lattice::{Lattice, Side};
use crate::geometry::roi::RoiSet;
use crate::real::Real;
use crate::{Result, memory};

const BATCH: usize = 8;
/// A bin with more samples than this keeps its rounding errors apart, or they would add up past the accuracy promised.
const LONG_SUM: f64 = 48.0;

pub(crate) struct Lattices {
    lattices: Vec<Option<Lattice>>,
    footprints: Vec<Footprint>,
    bins: [usize; 2],
}

/// One sample that is on the map.
struct Sample<F> {
    bin: usize,
    rows: [usize; 2],
    columns: [usize; 2],
    /// By row, and then by column.
    weights: [[F; 2]; 2],
}

impl Lattices {
    pub fn new(set: &RoiSet) -> Result<Self> {
        let lattices = memory::collect(set.rois.iter().map(|roi| Lattice::new(set, roi)))?;
        let footprints = memory::collect(lattices.iter().map(|lattice| {
            lattice.as_ref().map_or_else(Footprint::default, |lattice| {
                let [rows, columns] = lattice.window.clone();
                let per_row = (2.0 * lattice.sides[1].half).min(1024.0 + 2.0 * columns.len() as f64) as usize;
                // A read here takes about twice the cycles of a separable one.
                Footprint {
                    window: Window { rows, columns },
                    reads: (8 * per_row).saturating_mul(lattice.rows().count).min(1 << 28),
                }
            })
        }))?;
        Ok(Self { lattices, footprints, bins: set.bins })
    }

    #[inline(always)]
    fn for_each_sample<S: Simd, F: Real>(&self, simd: S, lattice: &Lattice, mut visit: impl FnMut(Sample<F>)) {
        let ([down, across], rows) = (lattice.sides, lattice.rows());
        let share = 1.0 / (down.samples * across.samples);
        let lanes = f64x8::from_fn(simd, |lane| lane as f64);
        let bin_of =
            |side: Side, bins: usize, steps: f64| (((steps + side.half) / side.samples) as usize).min(bins - 1);
        for row in (0..rows.count).map(|nth| rows.first + nth as f64) {
            let origin = [lattice.centre[0] + row * down.step[0], lattice.centre[1] + row * down.step[1]];
            let (columns, first_bin) = (lattice.columns(origin), bin_of(down, self.bins[0], row) * self.bins[1]);
            for start in (0..columns.count).step_by(BATCH) {
                let steps = lanes + (columns.first + start as f64);
                let (y, x) = (steps * across.step[0] + origin[0], steps * across.step[1] + origin[1]);
                let is_read = y.simd_ge(-1.0) & x.simd_ge(-1.0) & y.simd_le(lattice.map[0]) & x.simd_le(lattice.map[1]);
                let mut read = is_read.to_bitmask() as u32 & ((1 << (columns.count - start).min(BATCH)) - 1);
                let (rows, row_weights) = neighbours(simd, y, &lattice.window[0]);
                let (columns, column_weights) = neighbours(simd, x, &lattice.window[1]);
                let bins = ((steps + across.half) * (1.0 / across.samples)).max(0.0).min(self.bins[1] as f64 - 1.0);
                let bins: [i32; BATCH] = f64::truncate::<S>(bins).into();
                let mut weights = [[F::ZERO; BATCH]; 4];
                for (corner, weights) in weights.iter_mut().enumerate() {
                    let wide: [f64; BATCH] = (row_weights[corner / 2] * share * column_weights[corner % 2]).into();
                    weights.iter_mut().zip(wide).for_each(|(weight, wide)| *weight = F::from_f64(wide));
                }
                while read != 0 {
                    let lane = read.trailing_zeros() as usize % BATCH;
                    read &= read - 1;
                    visit(Sample {
                        bin: first_bin + bins[lane] as usize,
                        rows: [rows[0][lane] as usize, rows[1][lane] as usize],
                        columns: [columns[0][lane] as usize, columns[1][lane] as usize],
                        weights: [[weights[0][lane], weights[1][lane]], [weights[2][lane], weights[3][lane]]],
                    });
                }
            }
        }
    }
}

fn has_long_sums(lattice: &Lattice) -> bool {
    lattice.sides[0].samples * lattice.sides[1].samples > LONG_SUM
}

/// The two pixels around each position, and their weights. On a whole position, both are that pixel: a neighbour
/// with a weight of zero might be NaN.
#[inline(always)]
fn neighbours<S: Simd>(
    simd: S,
    positions: f64x8<S>,
    window: &std::ops::Range<usize>,
) -> ([[i32; BATCH]; 2], [f64x8<S>; 2]) {
    let positions = positions.max(window.start as f64).min(window.end as f64 - 1.0);
    let (low, high) = (positions.floor(), positions.ceil());
    let fraction = low.simd_eq(high).select(f64x8::splat(simd, 0.5), positions - low);
    let pixels: [i32x8<S>; 2] = [f64::truncate::<S>(low), f64::truncate::<S>(high)];
    ([pixels[0].into(), pixels[1].into()], [f64x8::splat(simd, 1.0) - fraction, fraction])
}

#[inline(always)]
fn add_scaled<S: Simd, F: Real>(simd: S, source: &Group<F>, weight: F, sums: &mut [V<F, S>; 2]) {
    for half in 0..2 {
        sums[half] = V::<F, S>::load(simd, &source[half]).mul_add(Vector::splat(simd, weight), sums[half]);
    }
}

impl<F: Real> Pooling<F> for Lattices {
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
        upcoming: Upcoming,
    ) -> bool {
        let (Some(lattice), depth) = (&self.lattices[roi], pixels.depth) else { return false };
        let errors = &mut line[..if has_long_sums(lattice) { tile.len() } else { 0 }];
        tile.fill(F::ZERO);
        errors.fill(F::ZERO);
        dispatch!(simd => self.for_each_sample(simd, lattice, #[inline(always)] |sample: Sample<F>| {
            let (upper, lower) = (pixels.row_offset(sample.rows[0]), pixels.row_offset(sample.rows[1]));
            let (left, right) = (pixels.column_offset(sample.columns[0]), pixels.column_offset(sample.columns[1]));
            let (corners, weights) = ([upper + left, upper + right, lower + left, lower + right], sample.weights.as_flattened());
            let bin = &mut tile[sample.bin * depth..][..depth];
            let mut errors = errors.get_mut(sample.bin * depth..(sample.bin + 1) * depth);
            if pixels.order == Order::Planar {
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
                upcoming.fetch(sample.bin, group);
                let mut sums = [V::<F, _>::splat(simd, F::ZERO); 2];
                for corner in 0..4 {
                    add_scaled(simd, &groups(&data[corners[corner]..])[group], weights[corner], &mut sums);
                }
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

    fn spread(&self, roi: usize, tile: &[F], pixels: &Pixels, _line: &mut [F], sums: &mut [F], upcoming: Upcoming) {
        let (Some(lattice), depth) = (&self.lattices[roi], pixels.depth) else { return };
        dispatch!(simd => self.for_each_sample(simd, lattice, #[inline(always)] |sample: Sample<F>| {
            let grads = &tile[sample.bin * depth..][..depth];
            upcoming.fetch(sample.bin, 0);
            for (row, weights) in sample.rows.into_iter().zip(sample.weights) {
                if !pixels.window.rows.contains(&row) {
                    continue;
                }
                for (column, weight) in sample.columns.into_iter().zip(weights) {
                    let pixel = &mut sums[pixels.row_offset(row) + pixels.column_offset(column)..];
                    if pixels.order == Order::Planar {
                        grads.iter().enumerate().for_each(|(channel, &grad)| pixel[channel * pixels.channel_stride] += weight * grad);
                    } else {
                        super::separable::add_scaled(simd, &grads[..super::GROUP], weight, &mut pixel[..super::GROUP]);
                    }
                }
            }
        }));
    }
}
