//! Finds the pixels above a threshold, and computes only those near a mask's outline.
//!
//! A pixel's value lies between those of its cells. So if all the cells that a block reads are on one side of the
//! threshold, so is the whole block.

use std::ops::Range;

use fearless_simd::Simd;

use super::axis::has_two_pairs;
use super::columns::STRIP;
use super::grid::{Grid, Rows, StripLine, VECTORS, lanes_from, vectors_over};
use super::lines::{Slots, blend};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::ops::masks::bits::unpack;
use crate::real::{Real, V};
use crate::vector::{LANES, Mask, SetBits, Vector};
use crate::{Result, View, ViewMut};

/// So many strips are traced together, as the bits of one word.
const PANEL: usize = 64;

/// Is told the pixels of each strip from top to bottom.
pub(crate) trait Sink {
    /// From column `left` on, the pixels of these `rows` are the bits of `word`.
    ///
    /// A strip that is 0 is told only if it may not have been so before. Below the last row, that is with no rows.
    fn strip<S: Simd>(&mut self, simd: S, left: usize, rows: Range<usize>, word: u64) -> Result<()>;
}

/// A band of an image of bytes that starts as zeros.
pub(crate) struct Bytes<'a> {
    pub pixels: &'a mut [u8],
    pub top: usize,
    pub width: usize,
}

impl Sink for Bytes<'_> {
    #[inline(always)]
    fn strip<S: Simd>(&mut self, simd: S, left: usize, rows: Range<usize>, word: u64) -> Result<()> {
        if word != 0 {
            for row in rows {
                unpack(simd, word, &mut self.pixels[(row - self.top) * self.width..][left..self.width]);
            }
        }
        Ok(())
    }
}

/// What is known of a row of the mask. Each word has a bit for each strip of the panel.
#[derive(Clone, Copy, Default)]
struct Known {
    inside: u64,
    outside: u64,
    stretched: u64,
}

pub(crate) struct Tracer<'a, F: Real> {
    grid: &'a Grid<F>,
    threshold: F,
    /// A cell is surely inside if it is above the first, and surely outside unless it is above the second.
    sure: [F; 2],
    /// For each slot, a padded copy of its row.
    cells: Scratch<F>,
    /// For each slot, a line for each strip of the panel.
    lines: Scratch<StripLine<F>>,
}

impl<'a, F: Real> Tracer<'a, F> {
    pub fn new(grid: &'a Grid<F>, threshold: f64) -> Result<Self> {
        // A blend of cells that are nearer than this could be rounded to the other side.
        let threshold = F::from_f64(threshold);
        let margin = threshold.to_f64().abs() * 32.0 * F::EPSILON.to_f64();
        let tiny = 64.0 * F::MIN_POSITIVE.to_f64();
        let mut sure = [margin.max(tiny), if margin == 0.0 { 0.0 } else { -margin.max(tiny) }]
            .map(|margin| F::from_f64(threshold.to_f64() + margin));
        if grid.fades {
            // Towards its edge, such a mask takes the side that 0 is on. No cell passes a comparison with NaN.
            sure[usize::from(threshold < F::ZERO)] = F::NAN;
        }
        let cells = Scratch::zeroed(&[4, grid.columns.cells.len() + LANES])?;
        let lines = Scratch::zeroed(&[4, grid.columns.strips().len().min(PANEL)])?;
        Ok(Self { grid, threshold, sure, cells, lines })
    }

    /// Tells `sink` of the pixels of an `[h, w]` mask within these columns and rows of the grid.
    pub fn trace(&mut self, mask: View, [columns, rows]: [Range<usize>; 2], sink: &mut impl Sink) -> Result<()> {
        let (mask, left) = (mask.narrow(1, self.grid.columns.cells.clone()), self.grid.origin[0]);
        let (first, last) = (columns.start - left, columns.end - 1 - left);
        let strips = first / STRIP..last / STRIP + 1;
        for start in strips.clone().step_by(PANEL) {
            let panel = start..strips.end.min(start + PANEL);
            let mut kept = [u64::MAX; PANEL];
            if panel.start == strips.start {
                kept[0] <<= first % STRIP;
            }
            if panel.end == strips.end {
                kept[panel.len() - 1] &= u64::MAX >> (STRIP - 1 - last % STRIP);
            }
            dispatch!(simd => self.trace_panel(simd, mask, (panel.clone(), &kept), rows.clone(), sink))?;
        }
        Ok(())
    }

    /// `kept` has the columns that are wanted of each strip.
    #[inline(always)]
    fn trace_panel<S: Simd>(
        &mut self,
        simd: S,
        mask: View,
        (panel, kept): (Range<usize>, &[u64; PANEL]),
        rows: Range<usize>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (columns, pitch, every) = (&self.grid.columns, self.cells.len() / 4, u64::MAX >> (PANEL - panel.len()));
        let (read, left) = (columns.cells_of(panel.clone()), self.grid.origin[0] + panel.start * STRIP);
        let (mut slots, mut known, mut active) = (Slots::EMPTY, [Known::default(); 4], 0);
        let mut reads = [const { 0..0 }; PANEL];
        reads.iter_mut().zip(panel.clone()).for_each(|(cells, strip)| *cells = columns.cells_of(strip..strip + 1));
        for block in self.grid.rows(rows.clone()) {
            let (mut places, mut inside, mut outside) = ([0; 4], every, every);
            for (place, cell) in places.iter_mut().zip(block.cells) {
                let (slot, is_new) = slots.place(cell, &block.cells);
                if is_new {
                    let row = &mut self.cells[slot * pitch..][..pitch];
                    let target = ViewMut::new(&mut row[read.clone()], &[read.len()])?;
                    copy(mask.select(0, cell).narrow(0, read.clone()), target);
                    known[slot] = classify(simd, row, &reads[..panel.len()], self.sure);
                }
                (*place, inside, outside) = (slot, inside & known[slot].inside, outside & known[slot].outside);
            }
            let own = block.top..block.top + block.weights.len();
            for strip in SetBits(inside | (outside & active)) {
                let word = if inside >> strip & 1 == 1 { kept[strip] } else { 0 };
                sink.strip(simd, left + strip * STRIP, own.clone(), word)?;
            }
            for strip in SetBits(every & !inside & !outside) {
                for slot in places {
                    if known[slot].stretched >> strip & 1 == 0 {
                        known[slot].stretched |= 1 << strip;
                        let (line, nth) = (self.lines[4 * strip + slot].as_flattened_mut(), panel.start + strip);
                        columns.stretch(simd, &self.cells[slot * pitch..], nth..nth + 1, line);
                    }
                }
                let (lines, at) = (places.map(|slot| &self.lines[4 * strip + slot]), left + strip * STRIP);
                if has_two_pairs(&block.cells) {
                    compare::<_, _, 2>(simd, lines, &block, self.threshold, (at, kept[strip]), sink)?;
                } else {
                    compare::<_, _, 1>(simd, lines, &block, self.threshold, (at, kept[strip]), sink)?;
                }
            }
            active = every & !outside;
        }
        for strip in SetBits(active) {
            sink.strip(simd, left + strip * STRIP, rows.end..rows.end, 0)?;
        }
        Ok(())
    }
}

/// `strips` has the cells of the row that each strip reads.
#[inline(always)]
fn classify<S: Simd, F: Real>(simd: S, row: &[F], strips: &[Range<usize>], sure: [F; 2]) -> Known {
    /// Whether all of these cells are surely inside, and whether all are surely outside.
    #[inline(always)]
    fn sides<S: Simd, F: Real>(simd: S, row: &[F], cells: Range<usize>, sure: [V<F, S>; 2]) -> [bool; 2] {
        let mut doubts = [0; 2];
        for (cell, lanes) in vectors_over(cells) {
            let values = V::<F, S>::load(simd, lanes_from(row, cell));
            doubts[0] |= !values.gt(sure[0]).bits() & lanes;
            doubts[1] |= !values.le(sure[1]).bits() & lanes;
        }
        [doubts[0] == 0, doubts[1] == 0]
    }
    let sure = [V::<F, S>::splat(simd, sure[0]), V::<F, S>::splat(simd, sure[1])];
    let mut known = Known::default();
    // Most rows miss the mask altogether.
    if sides(simd, row, strips[0].start..strips[strips.len() - 1].end, sure)[1] {
        return Known { outside: u64::MAX, ..known };
    }
    for (nth, cells) in strips.iter().enumerate() {
        let [is_inside, is_outside] = sides(simd, row, cells.clone(), sure);
        known.inside |= u64::from(is_inside) << nth;
        known.outside |= u64::from(is_outside) << nth;
    }
    known
}

/// Computes every pixel of a block, whose strip starts at `left`.
#[inline(always)]
fn compare<S: Simd, F: Real, const PAIRS: usize>(
    simd: S,
    lines: [&StripLine<F>; 4],
    block: &Rows<F>,
    threshold: F,
    (left, kept): (usize, u64),
    sink: &mut impl Sink,
) -> Result<()> {
    let threshold = V::<F, S>::splat(simd, threshold);
    for (row, weights) in (block.top..).zip(block.weights) {
        let mut word = 0;
        for nth in 0..VECTORS {
            let lines = [&lines[0][nth], &lines[1][nth], &lines[2][nth], &lines[3][nth]];
            word |= u64::from(blend::<_, _, PAIRS>(simd, lines, weights).gt(threshold).bits()) << (nth * LANES);
        }
        sink.strip(simd, left, row..row + 1, word & kept)?;
    }
    Ok(())
}
