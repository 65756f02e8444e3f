//! Greedy NMS on the CPU.
//!
//! Boxes are ranked, then grouped by label, and each group is a task. A candidate is tested only against the boxes
//! kept so far, a vector at a time, up to the first hit: in a list while they are few, and in a grid after that.
//!
//! The result for the best boxes is a prefix of the result for all. So `max_output` is met by trying a raised score
//! threshold first, and lowering it only if too few boxes come out.

use fearless_simd::Simd;

use super::grid::Grid;
use super::kept::{Candidate, KeptList};
use super::shape::Shape;
use super::{Kind, Plan, labels};
use crate::cpu::copy::RowMajor;
use crate::cpu::simd::dispatch;
use crate::cpu::sort::{self, Cutoff};
use crate::cpu::{executor, rotated};
use crate::memory::{self, Scratch};
use crate::real::{Real, with_real};
use crate::{Result, View};

/// A grid pays for itself once this many boxes are kept, if `GRID_MIN_CANDIDATES` are still to come.
const LIST_MAX_KEPT: usize = 96;
const GRID_MIN_CANDIDATES: usize = 400;
const CYCLES_PER_BOX: usize = 80;

pub(super) fn run(plan: &Plan, kind: Kind, boxes: View, scores: View, idxs: Option<View>) -> Result<Vec<usize>> {
    let labels = idxs.map(labels::read).transpose()?;
    let ranked = |select: &dyn Fn(&[u32]) -> Result<Vec<usize>>| with_real!([sort::score_dtype(scores.dtype())], S => select_from_best(plan, &RowMajor::<S>::of(scores)?, select));
    if kind == Kind::Rotated {
        let boxes = rotated::read(boxes)?;
        return ranked(&|order| select(plan, &boxes, labels.as_deref(), order));
    }
    with_real!([boxes.dtype()], F => {
        let boxes = RowMajor::<F>::of(boxes)?;
        ranked(&|order| select(plan, boxes.as_chunks::<4>().0, labels.as_deref(), order))
    })
}

/// Calls `select` on ever longer prefixes of the ranking, until it returns `max_output` boxes or has seen all.
pub(super) fn select_from_best<S: Real>(
    plan: &Plan,
    scores: &[S],
    select: &dyn Fn(&[u32]) -> Result<Vec<usize>>,
) -> Result<Vec<usize>> {
    let required = plan.cutoff::<S>();
    let mut wanted = plan.max_output.saturating_mul(3).saturating_add(32);
    loop {
        let raised = sort::quantile(scores, wanted).filter(|&raised| required.above.is_none_or(|above| raised > above));
        let order = sort::rank(scores, Cutoff { above: raised.or(required.above), ..required })?;
        let keep = select(&order)?;
        if raised.is_none() || keep.len() == plan.max_output {
            return Ok(keep);
        }
        wanted = wanted.max(order.len()).saturating_mul((2 * plan.max_output / keep.len().max(1)).clamp(2, 16));
    }
}

/// NMS of the boxes listed, best first, in `order`.
pub(super) fn select<B: Shape>(plan: &Plan, boxes: &[B], labels: Option<&[i64]>, order: &[u32]) -> Result<Vec<usize>> {
    let mut is_kept = Scratch::<u8>::zeroed(&[order.len()])?;
    if let Some(labels) = labels {
        let groups = labels::group(order, labels)?;
        let mut grouped_is_kept = Scratch::<u8>::zeroed(&[order.len()])?;
        let (mut flags, mut tasks) = (&mut grouped_is_kept[..], memory::with_capacity(groups.sizes.len())?);
        tasks.extend(
            groups.members()?.into_iter().map_while(|members| Some((members, flags.split_off_mut(..members.len())?))),
        );
        // Longest first, so that no thread is left with a long one at the end.
        tasks.sort_unstable_by_key(|task| std::cmp::Reverse(task.0.len()));
        executor::for_each(tasks, order.len() * CYCLES_PER_BOX, |(positions, is_kept)| {
            suppress(plan, &gather(boxes, positions.iter().map(|&position| order[position as usize]))?, is_kept)
        })?;
        let is_kept = &mut is_kept[..];
        groups.positions.iter().zip(&*grouped_is_kept).for_each(|(&position, &flag)| is_kept[position as usize] = flag);
    } else {
        suppress(plan, &gather(boxes, order.iter().copied())?, &mut is_kept)?;
    }
    // Branch-free, with one spare place for the writes that do not count.
    let mut keep = memory::filled(0, is_kept.iter().map(|&flag| usize::from(flag)).sum::<usize>() + 1)?;
    let mut count = 0;
    for (&index, &flag) in order.iter().zip(&*is_kept) {
        keep[count] = index as usize;
        count += usize::from(flag);
    }
    keep.truncate(count.min(plan.max_output));
    Ok(keep)
}

fn gather<B: Shape>(boxes: &[B], indices: impl ExactSizeIterator<Item = u32>) -> Result<Scratch<B>> {
    let mut gathered = Scratch::new(&[indices.len()])?;
    gathered.iter_mut().zip(indices).for_each(|(shape, index)| *shape = boxes[index as usize]);
    Ok(gathered)
}

/// Sets `is_kept` to 1 for the first `max_output` survivors of `candidates`, which all compete and come best first.
fn suppress<B: Shape>(plan: &Plan, candidates: &[B], is_kept: &mut [u8]) -> Result<()> {
    let threshold = B::Real::round_down(plan.iou_threshold);
    if threshold < Real::ZERO {
        return suppress_at_negative_threshold(candidates, threshold, plan.max_output, is_kept);
    }
    dispatch!(simd => suppress_overlapping(simd, candidates, threshold, plan.max_output, is_kept))
}

#[inline(always)]
fn suppress_overlapping<S: Simd, B: Shape>(
    simd: S,
    candidates: &[B],
    threshold: B::Real,
    mut room: usize,
    is_kept: &mut [u8],
) -> Result<()> {
    let mut kept = KeptList::new(candidates.len().min(room))?;
    let mut next = 0;
    let mut grid_is_possible = true;
    while next < candidates.len() && room > 0 {
        if kept.len() == LIST_MAX_KEPT && grid_is_possible {
            if (candidates.len() - next).min(4 * room) >= GRID_MIN_CANDIDATES && Grid::can_hold(candidates) {
                break;
            }
            grid_is_possible = false;
        }
        let shape = candidates[next];
        let is_proper = shape.is_proper();
        if !(is_proper && kept.suppresses(&Candidate::new(simd, shape, threshold))) {
            (is_kept[next], room) = (1, room - 1);
            if is_proper {
                kept.push(shape);
            }
        }
        next += 1;
    }
    if next == candidates.len() || room == 0 {
        return Ok(());
    }

    /// How many candidates ahead a bucket is prefetched: enough to hide a trip to L3.
    const AHEAD: usize = 6;
    let mut grid = Grid::new(candidates, &kept, threshold)?;
    let (candidates, is_kept) = (&candidates[next..], &mut is_kept[next..]);
    // In a loop of their own these overlap; in the loop below each would wait for a mispredicted branch.
    let mut homes = Scratch::<[i32; 2]>::new(&[candidates.len()])?;
    homes.iter_mut().zip(candidates).for_each(|(home, &shape)| *home = grid.home(shape));
    let (homes, prefetching) = (&homes[..], grid.is_large());
    for (index, (&shape, flag)) in candidates.iter().zip(is_kept).enumerate() {
        if let Some(&later) = homes.get(index + AHEAD).filter(|_| prefetching) {
            grid.prefetch(later);
        }
        if shape.is_proper() {
            if grid.suppresses(&Candidate::new(simd, shape, threshold), homes[index], &kept) {
                continue;
            }
            kept.push(shape);
            grid.insert(kept.len() - 1, shape)?;
        }
        (*flag, room) = (1, room - 1);
        if room == 0 {
            break;
        }
    }
    Ok(())
}

/// Here even boxes far apart suppress each other, so hardly any are kept and there is nothing to vectorise.
fn suppress_at_negative_threshold<B: Shape>(
    candidates: &[B],
    threshold: B::Real,
    room: usize,
    is_kept: &mut [u8],
) -> Result<()> {
    let mut kept: Vec<B> = memory::with_capacity(candidates.len().min(room))?;
    for (&shape, flag) in candidates.iter().zip(is_kept) {
        if kept.len() < room && !kept.iter().any(|&better| better.iou(shape) > threshold) {
            *flag = 1;
            kept.push(shape);
        }
    }
    Ok(())
}
