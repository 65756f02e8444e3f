//! Stretches a row of a mask to a line of pixels.
//!
//! That needs no gather: neighbouring pixels blend the same cells, so a run of them is a few broadcasts times vectors of
//! weights. A whole vector is stored, and the next run overwrites the excess.

use std::ops::Range;

use fearless_simd::{Simd, SimdBase};

use super::axis::{Axis, Tap, has_two_pairs};
use crate::Result;
use crate::memory::Scratch;
use crate::real::Real;

/// A strip of a line can be stretched on its own. Its pixels are the bits of one word.
pub(super) const STRIP: usize = 64;
/// The most pixels in a run. Masks are seldom enlarged more, and a wider store would straddle two cache lines.
pub(super) const RUN: usize = 8;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Run {
    column: u32,
    /// Counted from the first of [`Columns::cells`].
    cells: [u32; 4],
}

pub(super) struct Columns<F> {
    /// The columns of the mask that are read.
    pub cells: Range<usize>,
    pub width: usize,
    is_chained: bool,
    runs: Scratch<Run>,
    /// The first run of each strip, and then the number of runs.
    strips: Scratch<u32>,
    /// For each of a tap's four cells, a row of weights.
    weights: Scratch<F>,
}

impl<F: Real> Columns<F> {
    /// For lines of at most `width`.
    pub fn new(width: usize) -> Result<Self> {
        let (runs, strips) = (Scratch::new(&[width])?, Scratch::new(&[width.div_ceil(STRIP) + 1])?);
        // The excess of a run must meet no subnormal number, which would be slow.
        Ok(Self {
            cells: 0..0,
            width: 0,
            is_chained: false,
            runs,
            strips,
            weights: Scratch::zeroed(&[4, width + RUN])?,
        })
    }

    /// Prepares for lines over these `columns`, which the mask reaches.
    pub fn set(&mut self, across: &Axis, columns: Range<usize>) {
        self.is_chained = across.is_chained();
        if self.is_chained {
            self.set_taps::<4>(columns, |pixel| across.tap(pixel));
        } else {
            self.set_taps::<2>(columns, |pixel| across.single_tap(pixel));
        }
    }

    /// Only the first `CELLS` of each tap count.
    fn set_taps<const CELLS: usize>(&mut self, columns: Range<usize>, tap_of: impl Fn(usize) -> Tap<F>) {
        self.cells = tap_of(columns.start).cells[0]..tap_of(columns.end - 1).cells[3] + 1;
        self.width = columns.len();
        let (pitch, mut run_cells, mut run_end, mut run_count) = (self.weights.len() / 4, [0; 4], 0, 0);
        for (column, pixel) in columns.enumerate() {
            let tap = tap_of(pixel);
            for nth in 0..CELLS {
                self.weights[nth * pitch + column] = tap.weights[nth];
            }
            if (0..CELLS).any(|nth| tap.cells[nth] != run_cells[nth]) || column == run_end {
                if column % STRIP == 0 {
                    self.strips[column / STRIP] = run_count as u32;
                }
                let cells = tap.cells.map(|cell| (cell - self.cells.start) as u32);
                self.runs[run_count] = Run { column: column as u32, cells };
                run_end = (column + RUN).min((column + 1).next_multiple_of(STRIP));
                (run_cells, run_count) = (tap.cells, run_count + 1);
            }
        }
        self.strips[self.width.div_ceil(STRIP)] = run_count as u32;
    }

    #[inline(always)]
    pub fn strips(&self) -> Range<usize> {
        0..self.width.div_ceil(STRIP)
    }

    #[inline(always)]
    fn runs(&self, strips: Range<usize>) -> &[Run] {
        &self.runs[self.strips[strips.start] as usize..self.strips[strips.end] as usize]
    }

    /// Those of [`Self::cells`] that some strips read, counted from its first.
    #[inline(always)]
    pub fn cells_of(&self, strips: Range<usize>) -> Range<usize> {
        let runs = self.runs(strips);
        runs[0].cells[0] as usize..runs[runs.len() - 1].cells[3] as usize + 1
    }

    /// Those of [`Self::cells_of`] a strip that come first in some pixel's tap.
    #[inline(always)]
    pub fn first_cells_of(&self, strip: usize) -> Range<usize> {
        let runs = self.runs(strip..strip + 1);
        runs[0].cells[0] as usize..runs[runs.len() - 1].cells[0] as usize + 1
    }

    /// The most cells from the first that one pixel reads to its last.
    pub fn reach(&self) -> usize {
        self.runs(self.strips()).iter().map(|run| (run.cells[3] - run.cells[0]) as usize + 1).max().unwrap_or(1)
    }

    /// Writes some strips to the start of `line`, which has room for a [`RUN`] more. `row` holds [`Self::cells`].
    #[inline(always)]
    pub fn stretch<S: Simd>(&self, simd: S, row: &[F], strips: Range<usize>, line: &mut [F]) {
        let (left, pitch) = (strips.start * STRIP, self.weights.len() / 4);
        let len = self.width.min(strips.end * STRIP) - left + RUN;
        let weights = |nth: usize| &self.weights[nth * pitch + left..][..len];
        let (weights, line) = ([weights(0), weights(1), weights(2), weights(3)], &mut line[..len]);
        if self.is_chained {
            stretch_runs::<_, _, 2>(simd, (self.runs(strips), left), weights, row, line);
        } else {
            stretch_runs::<_, _, 1>(simd, (self.runs(strips), left), weights, row, line);
        }
    }
}

/// `line` and `weights` start at the column `left`. A run has at most `PAIRS` pairs of cells.
#[inline(always)]
fn stretch_runs<S: Simd, F: Real, const PAIRS: usize>(
    simd: S,
    (runs, left): (&[Run], usize),
    weights: [&[F]; 4],
    row: &[F],
    line: &mut [F],
) {
    for Run { column, cells } in runs {
        // In 32 bits, so that the compiler need not check the end for overflow.
        let start = (column - left as u32) as usize;
        macro_rules! term {
            ($nth:literal) => {
                F::Octet::<S>::from_slice(simd, &weights[$nth][start..start + RUN]) * row[cells[$nth] as usize]
            };
        }
        let mut values = term!(0) + term!(1);
        if PAIRS == 2 && has_two_pairs(cells) {
            values += term!(2) + term!(3);
        }
        values.store_slice(&mut line[start..start + RUN]);
    }
}
