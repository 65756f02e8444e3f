//! Places the samples of rotated RoIs, a vector at a time, and lists them where that pays.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, i32x8};

use crate::Result;
use crate::cpu::executor;
use crate::cpu::simd::dispatch;
use crate::memory::{self, Scratch};
use crate::ops::roi::lattice::{Lattice, Side};
use crate::real::Real;

const BATCH: usize = 8;

/// One sample that is on the map.
pub(super) struct Sample<F> {
    pub bin: usize,
    pub rows: [usize; 2],
    pub columns: [usize; 2],
    /// By row, and then by column.
    pub weights: [[F; 2]; 2],
}

/// Visits at least the samples that read any of `map_rows`. `grid` is the number of bins down and across.
#[inline(always)]
pub(super) fn for_each_sample<S: Simd, F: Real>(
    simd: S,
    lattice: &Lattice,
    grid: [usize; 2],
    map_rows: &Range<usize>,
    mut visit: impl FnMut(Sample<F>),
) {
    let is_whole = map_rows.start <= lattice.window[0].start && lattice.window[0].end <= map_rows.end;
    let heights = if is_whole { [-1.0, lattice.map[0]] } else { [map_rows.start as f64 - 1.0, map_rows.end as f64] };
    let ([down, across], rows) = (lattice.sides, if is_whole { lattice.rows() } else { lattice.rows_between(heights) });
    let share = 1.0 / (down.samples * across.samples);
    let lanes = f64x8::from_fn(simd, |lane| lane as f64);
    let bin_of = |side: Side, bins: usize, steps: f64| (((steps + side.half) / side.samples) as usize).min(bins - 1);
    for row in (0..rows.count).map(|nth| rows.first + nth as f64) {
        let origin = lattice.middle_of(row);
        let (columns, first_bin) = (lattice.columns(origin, heights), bin_of(down, grid[0], row) * grid[1]);
        for start in (0..columns.count).step_by(BATCH) {
            let steps = lanes + (columns.first + start as f64);
            let ([y, x], is_read) = lattice.positions(origin, steps);
            let mut read = is_read.to_bitmask() as u32 & ((1 << (columns.count - start).min(BATCH)) - 1);
            let (rows, row_weights) = neighbours(simd, y, &lattice.window[0]);
            let (columns, column_weights) = neighbours(simd, x, &lattice.window[1]);
            let bins = ((steps + across.half) * (1.0 / across.samples)).max(0.0).min(grid[1] as f64 - 1.0);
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

/// The two pixels around each position, and their weights. On a whole position, both are that pixel: a neighbour
/// with a weight of zero might be NaN.
#[inline(always)]
fn neighbours<S: Simd>(simd: S, positions: f64x8<S>, window: &Range<usize>) -> ([[i32; BATCH]; 2], [f64x8<S>; 2]) {
    let positions = positions.max(window.start as f64).min(window.end as f64 - 1.0);
    let (low, high) = (positions.floor(), positions.ceil());
    let fraction = low.simd_eq(high).select(f64x8::splat(simd, 0.5), positions - low);
    let pixels: [i32x8<S>; 2] = [f64::truncate::<S>(low), f64::truncate::<S>(high)];
    ([pixels[0].into(), pixels[1].into()], [f64x8::splat(simd, 1.0) - fraction, fraction])
}

/// The samples of the RoIs that have few, bin by bin, so that not every block of channels has to place them again.
pub(super) struct Lists<F> {
    /// Where each RoI's start. Its bins have equal room.
    starts: Vec<usize>,
    bins: usize,
    /// `[RoI][bin]`: how much of that room is used.
    counts: Scratch<u8>,
    /// Two rows, then two columns.
    pixels: Scratch<[u32; 4]>,
    weights: Scratch<[[F; 2]; 2]>,
}

/// One RoI's part of the [`Lists`].
#[derive(Clone, Copy)]
pub(super) struct List<'a, F> {
    /// For each bin.
    room: usize,
    pub counts: &'a [u8],
    pixels: &'a [[u32; 4]],
    weights: &'a [[[F; 2]; 2]],
}

impl<F: Real> Lists<F> {
    /// Lists the RoIs that have at most `most` samples in a bin.
    pub fn new(lattices: &[Option<Lattice>], grid: [usize; 2], most: u8) -> Result<Self> {
        let (bins, mut starts) = (grid[0] * grid[1], memory::filled(0usize, lattices.len() + 1)?);
        for (roi, lattice) in lattices.iter().enumerate() {
            let room = lattice.as_ref().map(Lattice::samples_per_bin).filter(|&room| room <= most.into());
            starts[roi + 1] = starts[roi].saturating_add(bins.saturating_mul(room.unwrap_or(0.0) as usize));
        }
        let len = starts[lattices.len()];
        let mut counts = Scratch::zeroed(&[lattices.len(), bins, len.min(1)])?;
        let (mut pixels, mut weights) = (Scratch::new(&[len])?, Scratch::new(&[len])?);
        let mut rest = (&mut pixels[..], &mut weights[..]);
        let tasks = counts.chunks_exact_mut(bins).enumerate().map_while(|(roi, counts): (usize, &mut [u8])| {
            let own = ..starts[roi + 1] - starts[roi];
            Some((&lattices[roi], counts, rest.0.split_off_mut(own)?, rest.1.split_off_mut(own)?))
        });
        executor::for_each(tasks, len.saturating_mul(30), |(lattice, counts, pixels, weights)| {
            if let (Some(lattice), room @ 1..) = (lattice, pixels.len() / bins) {
                dispatch!(simd => for_each_sample(simd, lattice, grid, &lattice.window[0], #[inline(always)] |sample: Sample<F>| {
                    let (at, Sample { rows, columns, .. }) = (sample.bin * room + usize::from(counts[sample.bin]), &sample);
                    (pixels[at], weights[at]) = ([rows[0], rows[1], columns[0], columns[1]].map(|at| at as u32), sample.weights);
                    counts[sample.bin] += 1;
                }));
            }
            Ok(())
        })?;
        Ok(Self { starts, bins, counts, pixels, weights })
    }

    pub fn of(&self, roi: usize) -> Option<List<'_, F>> {
        let own = self.starts[roi]..self.starts[roi + 1];
        (!own.is_empty()).then(|| List {
            room: own.len() / self.bins,
            counts: &self.counts[roi * self.bins..][..self.bins],
            pixels: &self.pixels[own.clone()],
            weights: &self.weights[own],
        })
    }
}

impl<F: Real> List<'_, F> {
    #[inline(always)]
    pub fn in_bin(self, bin: usize) -> impl Iterator<Item = Sample<F>> {
        let used = bin * self.room..bin * self.room + usize::from(self.counts[bin]);
        self.pixels[used.clone()].iter().zip(&self.weights[used]).map(move |(&[top, bottom, left, right], &weights)| {
            Sample { bin, rows: [top as usize, bottom as usize], columns: [left as usize, right as usize], weights }
        })
    }
}
