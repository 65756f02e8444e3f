//! The best candidates of an image, gathered in one pass and in bounded memory.

use std::cmp::Ordering;

use fearless_simd::Simd;

use crate::cpu::sort::Cutoff;
use crate::real::Real;
use crate::{Result, memory};

/// A score, and an id that is `box * classes + class`.
type Candidate<S> = (S, u32);

/// The order of the ranking: NaN first, then by descending score, and then by id.
#[inline(always)]
fn ranking<S: Real>((score, id): Candidate<S>, (other, other_id): Candidate<S>) -> Ordering {
    other.partial_cmp(&score).unwrap_or_else(|| other.is_nan().cmp(&score.is_nan())).then(id.cmp(&other_id))
}

/// A prefix of the ranking of what has been offered, in no order.
pub(super) struct Shortlist<S> {
    pub scores: Vec<S>,
    pub ids: Vec<u32>,
    /// The length at which the list is cut down.
    pub limit: usize,
    required: Cutoff<S>,
    /// Once it has been cut: the best candidate that is not on it. Having an id, it can part equal scores.
    bar: Option<Candidate<S>>,
}

impl<S: Real> Shortlist<S> {
    pub fn new(required: Cutoff<S>, limit: usize) -> Self {
        Self { scores: Vec::new(), ids: Vec::new(), limit, required, bar: None }
    }

    /// The shortlist of all that was offered to any of `parts`, of which there is at least one.
    pub fn joined(parts: &[Self]) -> Result<Self> {
        let bar = parts.iter().filter_map(|part| part.bar).min_by(|&a, &b| ranking(a, b));
        let len = parts.iter().map(|part| part.scores.len()).sum();
        let (scores, ids) = (memory::with_capacity(len)?, memory::with_capacity(len)?);
        let mut all = Self { scores, ids, limit: parts[0].limit.max(len), required: parts[0].required, bar };
        for (&score, &id) in parts.iter().flat_map(|part| part.scores.iter().zip(&part.ids)) {
            if bar.is_none_or(|bar| ranking((score, id), bar).is_lt()) {
                all.scores.push(score);
                all.ids.push(id);
            }
        }
        Ok(all)
    }

    /// Whether it has every candidate that meets the required cutoff.
    pub fn is_complete(&self) -> bool {
        self.bar.is_none()
    }

    /// `id_of` gives the id at each position of `scores`, and must ascend.
    #[inline(always)]
    pub fn offer<T: Simd>(&mut self, simd: T, scores: &[S], id_of: impl Fn(usize) -> usize) -> Result<()> {
        memory::reserve(&mut self.scores, scores.len())?;
        memory::reserve(&mut self.ids, scores.len())?;
        let (bar, winning_ties) = (self.bar, self.bar.map_or(0, |bar| count_below(scores.len(), bar.1, &id_of)));
        for (part, cutoff) in [0..winning_ties, winning_ties..scores.len()].into_iter().zip(self.cutoffs()) {
            if part.is_empty() {
                continue;
            }
            cutoff.for_each_passing(
                simd,
                &scores[part.clone()],
                #[inline(always)]
                |at, score| {
                    let id = id_of(part.start + at) as u32;
                    if bar.is_none_or(|bar| ranking((score, id), bar).is_lt()) {
                        self.scores.push(score);
                        self.ids.push(id);
                    }
                },
            );
        }
        if self.scores.len() >= self.limit { self.cut() } else { Ok(()) }
    }

    /// Quick tests that all scores pass which beat the bar: for ids that win a tie with it, and for those that do not.
    #[inline(always)]
    fn cutoffs(&self) -> [Cutoff<S>; 2] {
        let nan = self.required.nan;
        match self.bar {
            None => [self.required; 2],
            Some((bar, _)) if bar.is_nan() => [true, false].map(|nan| Cutoff { above: Some(S::INFINITY), nan }),
            Some((bar, _)) => {
                // Not a subnormal, which a CPU that flushes them would take for a bar of 0.
                let below = Some(bar.next_down().at_most(bar - S::MIN_POSITIVE)).filter(|&below| below < bar);
                [below, Some(bar)].map(|above| Cutoff { above, nan })
            }
        }
    }

    /// Raises the bar so that about a quarter of the list stays.
    #[inline(never)]
    fn cut(&mut self) -> Result<()> {
        // An odd step does not lock on to a class.
        let step = (self.scores.len() / 128) | 1;
        let mut sample = memory::collect(self.scores.iter().copied().zip(self.ids.iter().copied()).step_by(step))?;
        let quarter = sample.len() / 4;
        let bar = *sample.select_nth_unstable_by(quarter, |&a, &b| ranking(a, b)).1;
        let mut len = 0;
        for at in 0..self.scores.len() {
            let (score, id) = (self.scores[at], self.ids[at]);
            (self.scores[len], self.ids[len]) = (score, id);
            let is_tie = (score == bar.0) | (score.is_nan() & bar.0.is_nan());
            len += usize::from(if is_tie { id < bar.1 } else { (score > bar.0) | score.is_nan() });
        }
        self.scores.truncate(len);
        self.ids.truncate(len);
        (self.bar, self.limit) = (Some(bar), self.limit.max(2 * len));
        Ok(())
    }
}

/// How many of the first `len` ascending ids are below `end`.
#[inline(always)]
fn count_below(len: usize, end: u32, id_of: impl Fn(usize) -> usize) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high && id_of(low) < end as usize {
        let middle = low.midpoint(high);
        (low, high) = if id_of(middle) < end as usize { (middle + 1, high) } else { (low + 1, middle) };
    }
    low
}
