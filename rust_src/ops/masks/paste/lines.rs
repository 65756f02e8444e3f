//! Resamples a mask to a rectangle of pixels, in two passes.
//!
//! Each row of the mask that is needed is stretched once to a line of the rectangle's width. Each row of the result is
//! then a blend of two lines. Stretching needs no gather: neighbouring pixels blend the same two cells, so a run of them
//! is two broadcasts times two vectors of weights. A whole vector is stored, and the next run overwrites the excess.
//!
//! No product is fused, so every SIMD level and the GPU put the same pixels above a threshold.

use std::ops::Range;

use fearless_simd::{Simd, SimdBase};

use super::axis::Axis;
use crate::cpu::copy::RowMajor;
use crate::cpu::simd::dispatch;
use crate::memory::{CACHE_LINE, Scratch, prefetch};
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
use crate::{Result, View};

/// The widest rectangle. Two lines and two rows of weights of this length fit L1.
pub(super) const WIDEST: usize = 2048;
/// The most pixels in a run. Masks are seldom enlarged more, and a wider store would straddle two cache lines.
const RUN: usize = 8;
const ROWS_AHEAD: usize = 4;

pub(super) struct Lines<F> {
    /// For each run, its first column and its two cells, which are counted from the first of `cells`.
    runs: Scratch<[u32; 3]>,
    run_count: usize,
    /// The columns of the mask that the runs read.
    cells: Range<usize>,
    width: usize,
    /// For each column, the weight of its first cell and of its second.
    weights: [Scratch<F>; 2],
    /// The last even and the last odd row of the mask that were stretched.
    lines: [Scratch<F>; 2],
}

impl<F: Real> Lines<F> {
    /// For rectangles of at most `width`.
    pub fn new(width: usize) -> Result<Self> {
        let row = || Scratch::zeroed(&[width + LANES]);
        let (weights, lines) = ([row()?, row()?], [row()?, row()?]);
        Ok(Self { runs: Scratch::new(&[width])?, run_count: 0, cells: 0..0, width: 0, weights, lines })
    }

    /// Prepares for rectangles over these `columns`, which the mask reaches.
    pub fn set_columns(&mut self, across: &Axis, columns: Range<usize>) {
        self.cells = across.tap::<F>(columns.start).cells[0]..across.tap::<F>(columns.end - 1).cells[1] + 1;
        (self.width, self.run_count) = (columns.len(), 0);
        let (mut run_cells, mut run_end) = ([0; 2], 0);
        for (column, pixel) in columns.enumerate() {
            let tap = across.tap::<F>(pixel);
            [self.weights[0][column], self.weights[1][column]] = tap.weights;
            if tap.cells != run_cells || column == run_end {
                let [first, second] = tap.cells.map(|cell| (cell - self.cells.start) as u32);
                self.runs[self.run_count] = [column as u32, first, second];
                (run_cells, run_end, self.run_count) = (tap.cells, column + RUN, self.run_count + 1);
            }
        }
    }

    /// Writes `finish` of each value of the `[h, w]` mask in these `rows`, which start `pitch` apart in `target`.
    pub fn draw<T: Copy>(
        &mut self,
        mask: View,
        (down, rows): (&Axis, Range<usize>),
        (target, pitch): (&mut [T], usize),
        finish: impl Fn(F) -> T + Copy,
    ) -> Result<()> {
        let (mask, mut stretched) = (mask.narrow(1, self.cells.clone()), [usize::MAX; 2]);
        dispatch!(simd => {
            for (row, target) in rows.zip(target.chunks_mut(pitch)) {
                let tap = down.tap::<F>(row);
                for cell in tap.cells {
                    if stretched[cell % 2] != cell {
                        prefetch_row(&mask, cell + ROWS_AHEAD);
                        self.stretch(simd, &RowMajor::of(mask.select(0, cell))?, cell % 2);
                        stretched[cell % 2] = cell;
                    }
                }
                let lines = [&*self.lines[tap.cells[0] % 2], &*self.lines[tap.cells[1] % 2]];
                blend(simd, lines, tap.weights, &mut target[..self.width], finish);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn stretch<S: Simd>(&mut self, simd: S, cells: &[F], line: usize) {
        let len = self.width + RUN;
        let (line, left, right) = (&mut self.lines[line][..len], &self.weights[0][..len], &self.weights[1][..len]);
        for &[column, first, second] in &self.runs[..self.run_count] {
            let run = column as usize..column as usize + RUN;
            let values = F::Octet::<S>::from_slice(simd, &left[run.clone()]) * cells[first as usize]
                + F::Octet::<S>::from_slice(simd, &right[run.clone()]) * cells[second as usize];
            values.store_slice(&mut line[run]);
        }
    }
}

/// A box covers a short part of each row of a large mask, which the hardware does not see as a stream.
#[inline(always)]
fn prefetch_row(mask: &View, row: usize) {
    let (size, strides) = (mask.dtype().size(), mask.layout().strides());
    if row < mask.shape()[0] && strides[1] == 1 {
        let start = mask.as_ptr().wrapping_add(row * strides[0] * size);
        (0..mask.shape()[1] * size).step_by(CACHE_LINE).take(16).for_each(|byte| prefetch(start.wrapping_add(byte)));
    }
}

/// The lines are at least a vector long.
#[inline(always)]
fn blend<S: Simd, F: Real, T: Copy>(
    simd: S,
    lines: [&[F]; 2],
    weights: [F; 2],
    target: &mut [T],
    finish: impl Fn(F) -> T + Copy,
) {
    let weights = [V::<F, S>::splat(simd, weights[0]), V::<F, S>::splat(simd, weights[1])];
    let last = target.len().saturating_sub(LANES);
    // The last vector overlaps the one before, in place of a loop over what remains.
    let [top, bottom] = [lines[0][last..].as_chunks().0, lines[1][last..].as_chunks().0];
    let end = blended(simd, [&top[0], &bottom[0]], weights, finish);
    let [top, bottom] = [lines[0].as_chunks().0, lines[1].as_chunks().0];
    for ((target, top), bottom) in target.as_chunks_mut().0.iter_mut().zip(top).zip(bottom) {
        *target = blended(simd, [top, bottom], weights, finish);
    }
    match target.last_chunk_mut() {
        Some(target) => *target = end,
        None => target.copy_from_slice(&end[..target.len()]),
    }
}

#[inline(always)]
fn blended<S: Simd, F: Real, T: Copy>(
    simd: S,
    [top, bottom]: [&Lanes<F>; 2],
    weights: [V<F, S>; 2],
    finish: impl Fn(F) -> T,
) -> Lanes<T> {
    let mut values = [F::ZERO; LANES];
    (V::<F, S>::load(simd, top) * weights[0] + V::<F, S>::load(simd, bottom) * weights[1]).store(&mut values);
    let mut finished = [finish(F::ZERO); LANES];
    for lane in 0..LANES {
        finished[lane] = finish(values[lane]);
    }
    finished
}
