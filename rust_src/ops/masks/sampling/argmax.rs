//! Finds each pixel's best class, and computes only the classes that could win its block.
//!
//! The leader of a cell is the class that is best there. A class that beats it in none of the cells that a pixel reads
//! from there on cannot beat it in the pixel. In most blocks, only one class is left.

use std::ops::Range;

use fearless_simd::Simd;

use super::axis::has_two_pairs;
use super::columns::STRIP;
use super::grid::{Grid, Rows, StripLine, VECTORS, lanes_from, vectors_over};
use super::lines::{Slots, blend};
use crate::cpu::copy::copy;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Mask, Vector};
use crate::{Result, View, ViewMut};

/// A block is computed so many rows at a time, whose best values stay in L1.
const ROWS: usize = 32;
/// If a pixel reads further than so many cells, the masks are being shrunk, and ruling classes out does not pay.
const LONGEST_REACH: usize = 4;

/// The best value so far and its class, for each row of a block.
type Best<F> = [[[Lanes<F>; 2]; VECTORS]; ROWS];

pub(crate) struct Contest<'a, F: Real> {
    grid: &'a Grid<F>,
    classes: usize,
    /// The length of a padded row.
    pitch: usize,
    reach: usize,
    /// For each slot and class, a row of weighted scores.
    scores: Scratch<F>,
    /// For each cell, its leader in the first row that a block reads.
    leaders: Scratch<F>,
    /// For each row that a block reads and each step to the right of a cell, the score of that cell's leader.
    bars: Scratch<F>,
    is_candidate: Scratch<u8>,
    candidates: Scratch<u32>,
    best: Scratch<Best<F>>,
}

impl<'a, F: Real> Contest<'a, F> {
    pub fn new(grid: &'a Grid<F>, classes: usize) -> Result<Self> {
        let pitch = (grid.columns.cells.len() + LONGEST_REACH).next_multiple_of(LANES) + LANES;
        Ok(Self {
            grid,
            classes,
            pitch,
            reach: grid.columns.reach(),
            scores: Scratch::zeroed(&[4, classes, pitch])?,
            leaders: Scratch::zeroed(&[pitch])?,
            bars: Scratch::zeroed(&[4, LONGEST_REACH, pitch])?,
            is_candidate: Scratch::zeroed(&[classes])?,
            candidates: Scratch::new(&[classes])?,
            best: Scratch::new(&[1])?,
        })
    }

    /// Writes these `rows` of the result for `[K, h, w]` scores.
    pub fn run(&mut self, scores: View, weights: Option<&[F]>, rows: Range<usize>, target: &mut [i64]) -> Result<()> {
        let (columns, mut slots) = (&self.grid.columns, Slots::EMPTY);
        let scores = scores.narrow(2, columns.cells.clone());
        dispatch!(simd => {
            for block in self.grid.rows(rows.clone()) {
                let mut starts = [0; 4];
                for (start, cell) in starts.iter_mut().zip(block.cells) {
                    let (slot, is_new) = slots.place(cell, &block.cells);
                    *start = slot * self.classes * self.pitch;
                    if is_new {
                        self.load(scores.select(1, cell), weights, *start)?;
                    }
                }
                let read = &starts[..if has_two_pairs(&block.cells) { 4 } else { 2 }];
                self.find_leaders(simd, read);
                let target = &mut target[(block.top - rows.start) * columns.width..][..block.weights.len() * columns.width];
                for strip in columns.strips() {
                    let count = self.find_candidates(simd, read, strip);
                    let pixels = strip * STRIP..columns.width.min((strip + 1) * STRIP);
                    if count == 1 {
                        let winner = self.candidates[0].into();
                        target.chunks_exact_mut(columns.width).for_each(|row| row[pixels.clone()].fill(winner));
                    } else if read.len() == 4 {
                        self.decide::<_, 2>(simd, count, (&block, starts), pixels, target);
                    } else {
                        self.decide::<_, 1>(simd, count, (&block, starts), pixels, target);
                    }
                }
            }
            Ok(())
        })
    }

    /// Puts one row of every class into the slot that begins at `start`.
    #[inline(always)]
    fn load(&mut self, rows: View, weights: Option<&[F]>, start: usize) -> Result<()> {
        let slot = &mut self.scores[start..][..self.classes * self.pitch];
        copy(rows, ViewMut::with_strides(slot, rows.shape(), &[self.pitch, 1])?);
        for (row, &weight) in slot.chunks_exact_mut(self.pitch).zip(weights.unwrap_or_default()) {
            row[..rows.shape()[1]].iter_mut().for_each(|score| *score *= weight);
        }
        Ok(())
    }

    /// `read` has the slots that a block reads.
    #[inline(always)]
    fn find_leaders<S: Simd>(&mut self, simd: S, read: &[usize]) {
        if self.reach > LONGEST_REACH {
            return;
        }
        let (cells, pitch) = (self.grid.columns.cells.len(), self.pitch);
        let first = &self.scores[read[0]..][..self.classes * pitch];
        for (cell, leaders) in (0..cells).step_by(LANES).zip(self.leaders.as_chunks_mut().0) {
            let mut best = V::<F, S>::splat(simd, F::ZERO - F::INFINITY);
            let mut leader = V::<F, S>::splat(simd, F::carrying(0));
            for (class, row) in first.chunks_exact(pitch).enumerate() {
                let values = V::<F, S>::load(simd, lanes_from(row, cell));
                let wins = values.gt(best);
                best = V::<F, S>::select(wins, values, best);
                leader = V::<F, S>::select(wins, V::<F, S>::splat(simd, F::carrying(class as i32)), leader);
            }
            leader.store(leaders);
        }
        for (&start, bars) in read.iter().zip(self.bars.chunks_exact_mut(LONGEST_REACH * pitch)) {
            for (step, bars) in bars.chunks_exact_mut(pitch).take(self.reach).enumerate() {
                for (cell, (bar, leader)) in bars[..cells].iter_mut().zip(&*self.leaders).enumerate() {
                    let score = self.scores[start + leader.carried() as usize * pitch + cell + step];
                    // Infinities tie whatever they are blended with. Every class passes a bar of NaN.
                    *bar = if score.is_finite() { score } else { F::NAN };
                }
            }
        }
    }

    /// Lists the classes that could win in a strip, in ascending order, and returns how many they are.
    #[inline(always)]
    fn find_candidates<S: Simd>(&mut self, simd: S, read: &[usize], strip: usize) -> usize {
        let (cells, pitch) = (self.grid.columns.first_cells_of(strip), self.pitch);
        let is_candidate = &mut *self.is_candidate;
        is_candidate.fill(u8::from(self.reach > LONGEST_REACH));
        if self.reach <= LONGEST_REACH {
            self.leaders[cells.clone()].iter().for_each(|leader| is_candidate[leader.carried() as usize] = 1);
            for (cell, lanes) in vectors_over(cells) {
                for (pair, starts) in read.as_chunks::<2>().0.iter().enumerate() {
                    // Two steps at a time, since the bars of four cells fit the registers of every level.
                    for first in (0..self.reach).step_by(2) {
                        let steps = [first, (first + 1).min(self.reach - 1)];
                        let mut bars = [V::<F, S>::splat(simd, F::ZERO); 4];
                        for (nth, bar) in bars.iter_mut().enumerate() {
                            let row = (2 * pair + nth / 2) * LONGEST_REACH + steps[nth % 2];
                            *bar = V::<F, S>::load(simd, lanes_from(&self.bars[row * pitch..], cell));
                        }
                        let rows = starts.map(|start| self.scores[start..].chunks_exact(pitch));
                        let [upper, lower] = rows;
                        for ((flag, upper), lower) in is_candidate.iter_mut().zip(upper).zip(lower) {
                            let loses = V::<F, S>::load(simd, lanes_from(upper, cell + steps[0])).le(bars[0])
                                & V::<F, S>::load(simd, lanes_from(upper, cell + steps[1])).le(bars[1])
                                & V::<F, S>::load(simd, lanes_from(lower, cell + steps[0])).le(bars[2])
                                & V::<F, S>::load(simd, lanes_from(lower, cell + steps[1])).le(bars[3]);
                            *flag |= u8::from(!loses.bits() & lanes != 0);
                        }
                    }
                }
            }
        }
        let mut count = 0;
        for (class, &flag) in is_candidate.iter().enumerate() {
            self.candidates[count] = class as u32;
            count += usize::from(flag);
        }
        count
    }

    /// Computes `count` candidates in every pixel of a block. `target` has the block's whole rows.
    #[inline(always)]
    fn decide<S: Simd, const PAIRS: usize>(
        &mut self,
        simd: S,
        count: usize,
        (block, starts): (&Rows<F>, [usize; 4]),
        pixels: Range<usize>,
        target: &mut [i64],
    ) {
        let (columns, strip, best) = (&self.grid.columns, pixels.start / STRIP, &mut self.best[0]);
        let mut lines: [StripLine<F>; 4] = bytemuck::Zeroable::zeroed();
        for (weights, target) in block.weights.chunks(ROWS).zip(target.chunks_mut(ROWS * columns.width)) {
            let start = [[F::ZERO - F::INFINITY; LANES], [F::carrying(self.candidates[0] as i32); LANES]];
            best[..weights.len()].fill([start; VECTORS]);
            for &class in &self.candidates[..count] {
                for (line, start) in lines.iter_mut().zip(starts).take(2 * PAIRS) {
                    let row = &self.scores[start + class as usize * self.pitch..];
                    columns.stretch(simd, row, strip..strip + 1, line.as_flattened_mut());
                }
                let class = V::<F, S>::splat(simd, F::carrying(class as i32));
                for (weights, best) in weights.iter().zip(&mut *best) {
                    for (nth, [value, winner]) in best.iter_mut().enumerate() {
                        let lines = [&lines[0][nth], &lines[1][nth], &lines[2][nth], &lines[3][nth]];
                        let (new, old) = (blend::<_, _, PAIRS>(simd, lines, weights), V::<F, S>::load(simd, value));
                        // As in `argmax`, the first NaN wins.
                        let (stays, is_open) = (new.le(old), old.le(old));
                        let old_winner = V::<F, S>::load(simd, winner);
                        V::<F, S>::select(is_open, V::<F, S>::select(stays, old, new), old).store(value);
                        V::<F, S>::select(is_open, V::<F, S>::select(stays, old_winner, class), old_winner)
                            .store(winner);
                    }
                }
            }
            for (row, best) in target.chunks_exact_mut(columns.width).zip(&*best) {
                let mut winners = [[0; LANES]; VECTORS];
                for (winners, [_, classes]) in winners.iter_mut().zip(best) {
                    winners.iter_mut().zip(classes).for_each(|(winner, class)| *winner = class.carried().into());
                }
                match row[pixels.clone()].first_chunk_mut::<STRIP>() {
                    Some(whole) => whole.copy_from_slice(winners.as_flattened()),
                    None => row[pixels.clone()].copy_from_slice(&winners.as_flattened()[..pixels.len()]),
                }
            }
        }
    }
}
