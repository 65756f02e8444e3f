//! The boxes that soft NMS has yet to pick, in a tree with a vector of children at each node.
//!
//! Neighbours of a similar size share a leaf. A node knows the bounds and the best score of each child. So a pick
//! visits only the leaves near it, and finds the next best on its way back up.

use std::time::Instant;

use bytemuck::Zeroable;
use fearless_simd::Simd;

use super::super::kept_boxes::{self, Block, Candidate, Threshold};
use super::Decay;
use crate::geometry::boxes::{self, Corners};
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Mask, Vector};
use crate::{Result, memory};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Node<F> {
    /// A leaf's boxes, or the bounds of each child.
    block: Block<F>,
    /// The score of each box, or of each child's best. Minus infinity if there is none.
    scores: Lanes<F>,
    /// The indices of those boxes.
    best: Lanes<u32>,
}

pub(super) struct Tree<F> {
    /// Leaves first, and a lone root last. Child `lane` of node `nth` is node `nth * LANES + lane` of the level below.
    levels: Vec<Vec<Node<F>>>,
    decay: Decay<F>,
    least_score: F,
    /// The boxes whose score is NaN, last first. They rank first and never decay, so they are not in the levels.
    unranked: Vec<u32>,
    picked: Vec<(u32, F)>,
    /// Room for the nodes of each level that a pick visits.
    visits: Vec<Vec<usize>>,
}

impl<F: Real> Tree<F> {
    /// Of those `members` that have a score of at least `least_score`.
    pub fn new(boxes: &[Corners<F>], scores: &[F], members: &[u32], decay: Decay<F>, least_score: F) -> Result<Self> {
        let mut order = memory::with_capacity(members.len())?;
        order.extend(members.iter().filter(|&&index| scores[index as usize] >= least_score).map(|&index| (0, index)));
        arrange(&mut order, boxes);
        let empty = Node { block: Zeroable::zeroed(), scores: [-F::INFINITY; LANES], best: [0; LANES] };
        let mut level = memory::filled(empty, order.len().div_ceil(LANES).max(1))?;
        for (at, &(_, index)) in order.iter().enumerate() {
            let (leaf, corners) = (&mut level[at / LANES], boxes[index as usize]);
            if boxes::is_proper(corners) {
                kept_boxes::put(&mut leaf.block, at, corners);
            }
            (leaf.scores[at % LANES], leaf.best[at % LANES]) = (scores[index as usize], index);
        }
        let mut levels = Vec::new();
        while level.len() > 1 {
            let mut parents = memory::filled(empty, level.len().div_ceil(LANES))?;
            for (at, child) in level.iter().enumerate() {
                let (parent, lane) = (&mut parents[at / LANES], at % LANES);
                let proper = (0..LANES).filter(|&lane| child.block[4][lane] > F::ZERO);
                let hull = |a: Corners<F>, b: Corners<F>| {
                    [a[0].at_most(b[0]), a[1].at_most(b[1]), a[2].at_least(b[2]), a[3].at_least(b[3])]
                };
                if let Some(bounds) =
                    proper.map(|lane| std::array::from_fn(|side| child.block[side][lane])).reduce(hull)
                {
                    kept_boxes::put(&mut parent.block, lane, bounds);
                }
                let best = child.scores.iter().copied().fold(-F::INFINITY, F::at_least);
                (parent.scores[lane], parent.best[lane]) =
                    (best, child.best[child.first_of((0..LANES).filter(|&lane| child.scores[lane] == best))]);
            }
            levels.push(std::mem::replace(&mut level, parents));
        }
        levels.push(level);
        let visits = levels.iter().map(|level| memory::with_capacity(level.len())).collect::<Result<_>>()?;
        let mut unranked = memory::with_capacity(members.len() - order.len())?;
        unranked.extend(members.iter().rev().filter(|&&index| scores[index as usize].is_nan()));
        Ok(Self { levels, decay, least_score, unranked, picked: memory::with_capacity(members.len())?, visits })
    }

    /// Goes on picking, and tells whether all is done. If not, `deadline` has passed. `boxes` are those of [`Self::new`].
    #[inline(always)]
    pub fn pick_until<S: Simd>(&mut self, simd: S, boxes: &[Corners<F>], deadline: Instant) -> bool {
        /// Reading the clock takes as long as a pick among few boxes.
        const PICKS_PER_READING: usize = 32;
        let mut visits = std::mem::take(&mut self.visits);
        loop {
            let Some((index, score)) = (match self.unranked.pop() {
                Some(index) => Some((index, F::NAN)),
                None => self.take_best(simd),
            }) else {
                return true;
            };
            self.picked.push((index, score));
            if boxes::is_proper(boxes[index as usize]) {
                self.decay_around(simd, boxes[index as usize], &mut visits);
            }
            if self.picked.len().is_multiple_of(PICKS_PER_READING) && Instant::now() >= deadline {
                self.visits = visits;
                return false;
            }
        }
    }

    /// Each picked box's index, and its score at that time.
    pub fn into_picks(self) -> Vec<(u32, F)> {
        self.picked
    }

    #[inline(always)]
    fn take_best<S: Simd>(&mut self, simd: S) -> Option<(u32, F)> {
        let mut at = 0;
        for level in self.levels.iter().rev() {
            at = at * LANES + level.get(at)?.best_lane(simd);
        }
        let leaf = &mut self.levels[0][at / LANES];
        let best = (leaf.best[at % LANES], std::mem::replace(&mut leaf.scores[at % LANES], -F::INFINITY));
        for depth in 0..self.levels.len() - 1 {
            at /= LANES;
            self.report(simd, depth, at);
        }
        Some(best).filter(|best| best.1 > -F::INFINITY)
    }

    /// Tells a node's parent of its best box.
    #[inline(always)]
    fn report<S: Simd>(&mut self, simd: S, depth: usize, at: usize) {
        let child = &self.levels[depth][at];
        let lane = child.best_lane(simd);
        let best = (child.scores[lane], child.best[lane]);
        let parent = &mut self.levels[depth + 1][at / LANES];
        (parent.scores[at % LANES], parent.best[at % LANES]) = best;
    }

    /// `visits` has room for the nodes of each level.
    #[inline(always)]
    fn decay_around<S: Simd>(&mut self, simd: S, corners: Corners<F>, visits: &mut [Vec<usize>]) {
        let (root, [x1, y1, x2, y2]) = (self.levels.len() - 1, corners);
        let (zero, gone) = (V::<F, S>::splat(simd, F::ZERO), V::<F, S>::splat(simd, -F::INFINITY));
        visits.iter_mut().for_each(Vec::clear);
        visits[root].push(0);
        for depth in (1..=root).rev() {
            let (below, here) = visits.split_at_mut(depth);
            for &at in &here[0] {
                let Node { block, scores, .. } = &self.levels[depth][at];
                let near = V::<F, S>::load(simd, &block[2]).gt(Vector::splat(simd, x1))
                    & V::<F, S>::load(simd, &block[3]).gt(Vector::splat(simd, y1))
                    & V::<F, S>::splat(simd, x2).gt(Vector::load(simd, &block[0]))
                    & V::<F, S>::splat(simd, y2).gt(Vector::load(simd, &block[1]))
                    & V::<F, S>::load(simd, scores).gt(gone);
                below[depth - 1].extend(near.lanes().map(|lane| at * LANES + lane));
            }
        }

        let (picked, mut changed) = (Candidate::new(simd, corners, Threshold::new(F::ZERO)), 0);
        for nth in 0..visits[0].len() {
            let leaf = &mut self.levels[0][visits[0][nth]];
            let (iou, scores) = (picked.overlaps(&leaf.block), V::<F, S>::load(simd, &leaf.scores));
            let mut hits = iou.gt(zero) & scores.gt(gone);
            let factors = match self.decay {
                Decay::Linear { iou_threshold } => {
                    hits = hits & V::<F, S>::splat(simd, iou_threshold).le(iou);
                    V::<F, S>::splat(simd, F::ONE) - iou
                }
                Decay::Gaussian { sigma } => {
                    // The system's `exp`, lane by lane: with another rounding, near ties would fall unlike other libraries'.
                    let (mut exponents, mut factors) = ([F::ZERO; LANES], [F::ONE; LANES]);
                    (iou * iou / Vector::splat(simd, -sigma)).store(&mut exponents);
                    hits.lanes().for_each(|lane| factors[lane] = exponents[lane].exp());
                    Vector::load(simd, &factors)
                }
            };
            // An infinite score times 0 is 0 here.
            let decayed = V::<F, S>::select(factors.gt(zero), scores * factors, zero);
            let decayed = V::<F, S>::select(V::<F, S>::splat(simd, self.least_score).le(decayed), decayed, gone);
            V::<F, S>::select(hits, decayed, scores).store(&mut leaf.scores);
            visits[0][changed] = visits[0][nth];
            changed += usize::from(hits.any());
        }
        visits[0].truncate(changed);
        for (depth, visited) in visits[..root].iter().enumerate().filter(|_| changed > 0) {
            for &at in visited {
                self.report(simd, depth, at);
            }
        }
    }
}

impl<F: Real> Node<F> {
    #[inline(always)]
    fn best_lane<S: Simd>(&self, simd: S) -> usize {
        let scores = V::<F, S>::load(simd, &self.scores);
        self.first_of(V::<F, S>::splat(simd, scores.largest()).le(scores).lanes())
    }

    /// The one of `lanes` whose box has the lowest index.
    #[inline(always)]
    fn first_of(&self, lanes: impl Iterator<Item = usize>) -> usize {
        lanes.min_by_key(|&lane| self.best[lane % LANES]).unwrap_or(0) % LANES
    }
}

/// Sorts (any key, index) by size, and then along a Z curve through the centres.
fn arrange<F: Real>(order: &mut [(u64, u32)], boxes: &[Corners<F>]) {
    if order.len() <= LANES {
        return;
    }
    for (key, index) in order.iter_mut() {
        let [x1, y1, x2, y2] = boxes[*index as usize].map(F::to_f64);
        // Sizes come in classes a factor of four apart, each with cells a sixteenth of that size.
        let class = ((x2 - x1).max(y2 - y1).to_bits() >> 53) & 0x3ff;
        let per_unit = 16.0 / f64::from_bits(class << 53);
        let [column, row] = [x1 + x2, y1 + y2].map(|twice| spread((twice * 0.5 * per_unit) as i64 as u64 & 0x7ff_ffff));
        *key = class << 54 | row << 1 | column;
    }
    order.sort_unstable();
}

/// Puts a zero between every two of 32 bits.
fn spread(bits: u64) -> u64 {
    let masks = [
        0x0000_ffff_0000_ffff,
        0x00ff_00ff_00ff_00ff,
        0x0f0f_0f0f_0f0f_0f0f,
        0x3333_3333_3333_3333,
        0x5555_5555_5555_5555,
    ];
    masks.into_iter().zip([16, 8, 4, 2, 1]).fold(bits, |bits, (mask, shift)| (bits | bits << shift) & mask)
}
