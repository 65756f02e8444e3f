//! Shares one search between threads, when boxes are many and small beside the scene.
//!
//! The scene is cut into strips, and each is searched with every box that reaches into it. A box that a kept one
//! suppresses is settled. Of the others, one that crosses a cut is doubtful, and so is one that a doubtful box would
//! suppress; the rest are kept. No kept box has a say over a doubtful one, so a last search of those alone settles them.
//! If the search is not greedy, the doubtful boxes have met all their rivals in the strips, and the last search keeps them.

use super::Rule;
use super::border::{Border, MOST_LISTED};
use super::nms_box::NmsBox;
use super::search::{self, DOUBTFUL, KEPT};
use crate::Result;
use crate::cpu::executor;
use crate::memory::{self, Scratch, gather};
use crate::real::Real;

const MOST_STRIPS: usize = 8;
const LEAST_STRIP_BOXES: usize = 4096;
const SAMPLE: usize = 256;
/// Of the sample, at most this many may cross a cut.
const MOST_CROSSING: usize = SAMPLE / 16;

/// Puts ascending indices of boxes in the order of their scores.
pub(super) type Ranker<'a> = dyn Fn(&[u32]) -> Result<Scratch<u32>> + Sync + 'a;

/// How many strips so many boxes could use. They cost extra work, so there are never more than threads.
#[inline]
pub(super) fn most_for(boxes: usize) -> usize {
    if boxes < 2 * LEAST_STRIP_BOXES { 1 } else { MOST_STRIPS.min(boxes / LEAST_STRIP_BOXES).min(executor::threads()) }
}

pub(super) struct Strips<'a, B: NmsBox> {
    boxes: &'a [B],
    /// The ascending indices of the boxes that take part.
    members: &'a [u32],
    axis: usize,
    /// Where each strip starts and ends.
    limits: Vec<[B::Real; 2]>,
}

impl<'a, F: Real, B: NmsBox<Real = F>> Strips<'a, B> {
    /// As many as leave few boxes in doubt, if that is at least two.
    pub fn choose(boxes: &'a [B], members: &'a [u32]) -> Result<Option<Self>> {
        // An odd step does not lock on to one of a detector's anchors.
        let step = (members.len() / SAMPLE) | 1;
        let sample = |axis| {
            let sample = members.iter().step_by(step).map(|&index| boxes[index as usize]);
            let mut extents = memory::with_capacity(sample.len())?;
            extents.extend(sample.filter(|shape| shape.is_proper()).map(|shape| shape.extent(axis)));
            extents.sort_unstable_by(|a, b| a[0].to_f64().total_cmp(&b[0].to_f64()));
            Result::Ok(extents)
        };
        let samples = [sample(0)?, sample(1)?];
        let cut = |count: usize, axis: usize| {
            let sample = &samples[axis];
            let cuts: Vec<F> =
                (1..count).map(|nth| Some(sample.get(nth * sample.len() / count)?[0])).collect::<Option<_>>()?;
            // A box that starts on a cut counts too, or a pile of equal boxes would look easy to share out.
            let crosses = |&&[start, end]: &&[F; 2]| cuts.iter().any(|&cut| start <= cut && cut < end);
            // Each cut is the start of one sampled box, which says nothing.
            let crossing = sample.iter().filter(crosses).count().saturating_sub(cuts.len());
            let fits_the_borders = 2 * crossing * step <= count * MOST_LISTED;
            (crossing <= MOST_CROSSING && fits_the_borders).then_some((crossing, axis, cuts))
        };
        let best = |count| (0..2).filter_map(|axis| cut(count, axis)).min_by_key(|option| option.0);
        let Some((_, axis, cuts)) = (2..=most_for(members.len())).rev().find_map(best) else { return Ok(None) };
        let edges = [&[-F::INFINITY], &cuts[..], &[F::INFINITY]].concat();
        Ok(Some(Self { boxes, members, axis, limits: edges.windows(2).map(|pair| [pair[0], pair[1]]).collect() }))
    }

    /// Whether a box is not wholly to one side of a strip. That holds for some strip even if it is inverted or NaN.
    #[inline(always)]
    fn reaches(&self, index: u32, [low, high]: [F; 2]) -> bool {
        let [start, end] = self.boxes[index as usize].extent(self.axis);
        !((start.at_least(end) < low) | (start.at_most(end) > high))
    }

    /// The kept boxes, best first. The threshold is 0 or more.
    pub fn run(&self, rule: Rule<F>, rank: &Ranker) -> Result<Scratch<u32>> {
        // The kept and the doubtful among ascending `members`.
        let judge = |members: &[u32], border| {
            let (order, mut verdicts) = (rank(members)?, Scratch::<u8>::zeroed(&[members.len()])?);
            search::run(&gather(self.boxes, &order)?, rule, order.len(), border, &mut verdicts)?;
            let with = |verdict| search::with_verdict(verdict, &verdicts, order.iter().copied());
            Ok([with(KEPT)?, with(DOUBTFUL)?])
        };
        let judged = executor::map(self.limits.len(), self.members.len().saturating_mul(100), |strip| {
            judge(&self.members_in(self.limits[strip])?, Some(Border::new(self.axis, self.limits[strip])?))
        })?;

        let mut listed = memory::with_capacity(judged.iter().map(|[_, doubtful]| doubtful.len()).sum())?;
        judged.iter().for_each(|[_, doubtful]| listed.extend_from_slice(doubtful));
        listed.sort_unstable();
        // A box is settled if any of its strips has not listed it.
        let strips_of = |index| self.limits.iter().filter(|&&limits| self.reaches(index, limits)).count();
        let mut doubtful = memory::with_capacity(listed.len())?;
        doubtful.extend(listed.chunk_by(u32::eq).filter(|run| run.len() == strips_of(run[0])).map(|run| run[0]));
        let last = judge(&doubtful, None)?;
        rank(&ascending(judged.iter().chain([&last]).flat_map(|[kept, _]| kept), self.boxes.len())?)
    }

    fn members_in(&self, limits: [F; 2]) -> Result<Scratch<u32>> {
        let (mut chosen, mut count) = (Scratch::new(&[self.members.len()])?, 0);
        let places = &mut chosen[..];
        for &index in self.members {
            places[count] = index;
            count += usize::from(self.reaches(index, limits));
        }
        chosen.truncate(count);
        Ok(chosen)
    }
}

/// `indices`, which are below `end`, in order and each once.
fn ascending<'a>(indices: impl Iterator<Item = &'a u32>, end: usize) -> Result<Vec<u32>> {
    let mut words = Scratch::<u64>::zeroed(&[end.div_ceil(64)])?;
    indices.for_each(|&index| words[index as usize / 64] |= 1 << (index % 64));
    let mut sorted = memory::with_capacity(words.iter().map(|word| word.count_ones() as usize).sum())?;
    for (nth, mut word) in words.iter().copied().enumerate() {
        while word != 0 {
            sorted.push(64 * nth as u32 + word.trailing_zeros());
            word &= word - 1;
        }
    }
    Ok(sorted)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The results are the same without strips, so only this shows that they are used.
    #[test]
    fn small_boxes_get_a_strip_for_each_thread_and_a_pile_gets_none() {
        let members: Vec<u32> = (0..20_000).collect();
        let row: Vec<_> = members.iter().map(|&nth| [3.0 * nth as f32, 0.0, 3.0 * nth as f32 + 10.0, 10.0]).collect();
        let strips = |threads, boxes: &[[f32; 4]]| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| Strips::choose(boxes, &members).unwrap().map(|strips| (strips.axis, strips.limits.len())))
        };
        assert_eq!([1, 2, 3].map(|threads| strips(threads, &row)), [None, Some((0, 2)), Some((0, 3))]);
        assert_eq!(strips(2, &vec![row[0]; 20_000]), None);
    }
}
