//! Computes every pixel that a mask reaches.

use std::ops::Range;

use fearless_simd::Simd;

use super::axis::{Axis, has_two_pairs};
use super::columns::Columns;
use super::lines::{self, Slots};
use crate::cpu::copy::{RowMajor, copy};
use crate::cpu::simd::dispatch;
use crate::memory::{CACHE_LINE, Scratch, prefetch};
use crate::ops::masks::bands::{fill, for_each_band};
use crate::real::Real;
use crate::vector::{LANES, Lanes, Vector};
use crate::{Element, Result, View, ViewMut};

/// The widest rectangle. Two lines and two rows of weights of this length fit L1.
const WIDEST: usize = 2048;
const ROWS_AHEAD: usize = 4;

/// Resamples `[N, h, w]` masks to `[N, H, W]`. `finish` makes a pixel from its value.
///
/// `axis_of` takes the number of a mask, 0 for across or 1 for down, and the pixels that are wanted.
pub(crate) fn stretch<F: Real, T: Element>(
    masks: View,
    axis_of: &(dyn Fn(usize, usize, Range<usize>) -> Option<Axis> + Sync),
    (output, is_zeroed): (ViewMut, bool),
    finish: impl Fn(F) -> T + Copy + Sync,
) -> Result<()> {
    let width = output.shape()[2];
    let state = || Stretcher::new(width.min(WIDEST));
    for_each_band(output, !is_zeroed, 0, state, |stretcher, nth, rows, band| {
        let top = rows.start;
        match (axis_of(nth, 0, 0..width), axis_of(nth, 1, rows)) {
            (Some(across), Some(down)) => stretcher.band(masks.select(0, nth), [&across, &down], (band, top), finish),
            _ => Ok(()),
        }
    })
}

struct Stretcher<F> {
    columns: Columns<F>,
    /// Four lines, of which a single resampling uses two.
    lines: Scratch<F>,
}

impl<F: Real> Stretcher<F> {
    /// For rectangles of at most `width`.
    fn new(width: usize) -> Result<Self> {
        Ok(Self { columns: Columns::new(width)?, lines: Scratch::zeroed(&[4, width.next_multiple_of(LANES) + LANES])? })
    }

    /// `band` is clear, and starts at the image's row `top`.
    fn band<T: Element>(
        &mut self,
        mask: View,
        [across, down]: [&Axis; 2],
        (mut band, top): (ViewMut, usize),
        finish: impl Fn(F) -> T + Copy,
    ) -> Result<()> {
        let in_band = |rows: &Range<usize>| rows.start - top..rows.end - top;
        // The zeros beyond the mask are above a negative threshold.
        if finish(F::ZERO).to_f64() != 0.0 {
            fill(band.reborrow().narrow(0, in_band(&down.window)).narrow(1, across.window.clone()), finish(F::ZERO))?;
        }
        if down.reached.is_empty() {
            return Ok(());
        }
        let (pitch, mut target) = (band.shape()[1], band.narrow(0, in_band(&down.reached)));
        for left in across.reached.clone().step_by(WIDEST) {
            let columns = left..across.reached.end.min(left + WIDEST);
            self.columns.set(across, columns.clone());
            if let Some(pixels) = target.reborrow().into_slice() {
                self.rectangle(mask, down, (&mut pixels[left..], pitch), finish)?;
            } else {
                let shape = [down.reached.len(), columns.len()];
                let mut pixels = Scratch::new(&shape)?;
                self.rectangle(mask, down, (&mut pixels, columns.len()), finish)?;
                copy(View::new(&pixels, &shape)?, target.reborrow().narrow(1, columns));
            }
        }
        Ok(())
    }

    /// Writes the rows that the `[h, w]` mask reaches, which start `pitch` apart in `target`.
    fn rectangle<T: Copy>(
        &mut self,
        mask: View,
        down: &Axis,
        (target, pitch): (&mut [T], usize),
        finish: impl Fn(F) -> T + Copy,
    ) -> Result<()> {
        let (columns, lines) = (&self.columns, &mut *self.lines);
        let (mask, line_len) = (mask.narrow(1, columns.cells.clone()), lines.len() / 4);
        dispatch!(simd => {
            let rows = down.reached.clone().zip(target.chunks_mut(pitch));
            if !down.is_chained() {
                // The two rows of a pair are neighbours, so one is even and one odd.
                let mut held = [usize::MAX; 2];
                for (row, target) in rows {
                    let tap = down.single_tap::<F>(row);
                    for cell in [tap.cells[0], tap.cells[1]] {
                        if std::mem::replace(&mut held[cell % 2], cell) != cell {
                            stretch_row(simd, columns, &mask, cell, &mut lines[cell % 2 * line_len..])?;
                        }
                    }
                    let [top, bottom] = [&lines[tap.cells[0] % 2 * line_len..], &lines[tap.cells[1] % 2 * line_len..]];
                    let target = &mut target[..columns.width];
                    blend_row::<_, _, _, 1>(simd, [top, bottom, bottom, bottom], &tap.weights, target, finish);
                }
                return Ok(());
            }
            let mut slots = Slots::EMPTY;
            for (row, target) in rows {
                let (tap, mut starts) = (down.tap::<F>(row), [0; 4]);
                for (start, cell) in starts.iter_mut().zip(tap.cells) {
                    let (slot, is_new) = slots.place(cell, &tap.cells);
                    *start = slot * line_len;
                    if is_new {
                        stretch_row(simd, columns, &mask, cell, &mut lines[*start..])?;
                    }
                }
                let lines = [&lines[starts[0]..], &lines[starts[1]..], &lines[starts[2]..], &lines[starts[3]..]];
                if has_two_pairs(&tap.cells) {
                    blend_row::<_, _, _, 2>(simd, lines, &tap.weights, &mut target[..columns.width], finish);
                } else {
                    blend_row::<_, _, _, 1>(simd, lines, &tap.weights, &mut target[..columns.width], finish);
                }
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn stretch_row<S: Simd, F: Real>(simd: S, columns: &Columns<F>, mask: &View, row: usize, line: &mut [F]) -> Result<()> {
    prefetch_row(mask, row + ROWS_AHEAD);
    columns.stretch(simd, &RowMajor::of(mask.select(0, row))?, columns.strips(), line);
    Ok(())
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
fn blend_row<S: Simd, F: Real, T: Copy, const PAIRS: usize>(
    simd: S,
    lines: [&[F]; 4],
    weights: &[F; 4],
    target: &mut [T],
    finish: impl Fn(F) -> T + Copy,
) {
    // A copy, which the compiler knows that the stores leave alone.
    let (weights, last) = (*weights, target.len().saturating_sub(LANES));
    // The last vector overlaps the one before, in place of a loop over what remains.
    let from_last = |nth: usize| &lines[nth][last..].as_chunks().0[0];
    let end =
        finished::<_, _, _, PAIRS>(simd, [from_last(0), from_last(1), from_last(2), from_last(3)], &weights, finish);
    let vectors = target.as_chunks_mut::<LANES>().0;
    let whole = |nth: usize| &lines[nth].as_chunks::<LANES>().0[..vectors.len()];
    let lines = [whole(0), whole(1), whole(2), whole(3)];
    for (nth, target) in vectors.iter_mut().enumerate() {
        let lines = [&lines[0][nth], &lines[1][nth], &lines[2][nth], &lines[3][nth]];
        *target = finished::<_, _, _, PAIRS>(simd, lines, &weights, finish);
    }
    match target.last_chunk_mut() {
        Some(target) => *target = end,
        None => target.copy_from_slice(&end[..target.len()]),
    }
}

#[inline(always)]
fn finished<S: Simd, F: Real, T: Copy, const PAIRS: usize>(
    simd: S,
    lines: [&Lanes<F>; 4],
    weights: &[F; 4],
    finish: impl Fn(F) -> T,
) -> Lanes<T> {
    let mut values = [F::ZERO; LANES];
    lines::blend::<_, _, PAIRS>(simd, lines, weights).store(&mut values);
    let mut finished = [finish(F::ZERO); LANES];
    for lane in 0..LANES {
        finished[lane] = finish(values[lane]);
    }
    finished
}
