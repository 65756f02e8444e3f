//! NMS on the CPU.
//!
//! Boxes are ranked, then grouped by label, and each group is a task. Many boxes without labels go to [`strips`].
//!
//! The result for the best boxes is a prefix of the result for all. So `max_output` is met by trying a raised score
//! threshold first, and lowering it only if too few boxes come out.

use bytemuck::{Pod, TransparentWrapper};

use super::gaussian::BoundedGaussian;
use super::nms_box::{BySmaller, NmsBox};
use super::search::{self, KEPT};
use super::strips::{self, Strips};
use super::{Kind, Plan, Rule};
use crate::cpu::copy::RowMajor;
use crate::cpu::corners::corner_dtype;
use crate::cpu::sort::{self, Cutoff};
use crate::cpu::{executor, labels, rotated};
use crate::memory::{self, Scratch};
use crate::real::{Real, with_real};
use crate::{OverlapMetric, Result, View};

const CYCLES_PER_BOX: usize = 80;

pub(super) fn run(plan: &Plan, kind: Kind, boxes: View, scores: View, idxs: Option<View>) -> Result<Vec<usize>> {
    let labels = idxs.map(labels::read).transpose()?;
    let labels = labels.as_deref();
    if kind == Kind::Rotated {
        let boxes = rotated::read(boxes)?;
        return match plan.metric {
            OverlapMetric::Ios => run_on(plan, BySmaller::wrap_slice(&boxes), scores, labels),
            OverlapMetric::ProbIou => run_on(plan, &BoundedGaussian::all(&boxes, plan.iou_threshold)?, scores, labels),
            _ => run_on(plan, &boxes, scores, labels),
        };
    }
    with_real!([corner_dtype(boxes)?], F => {
        let numbers = RowMajor::<F>::of(boxes)?;
        match (plan.metric, numbers.as_chunks::<4>().0) {
            (OverlapMetric::Ios, boxes) => run_on(plan, BySmaller::wrap_slice(boxes), scores, labels),
            (_, boxes) => run_on(plan, boxes, scores, labels),
        }
    })
}

fn run_on<B: NmsBox>(plan: &Plan, boxes: &[B], scores: View, labels: Option<&[i64]>) -> Result<Vec<usize>> {
    let rule = plan.rule::<B::Real>();
    // Strips cannot stop early.
    let may_share = labels.is_none() && rule.threshold >= Real::ZERO && plan.max_output >= boxes.len() / 2;
    with_real!([sort::score_dtype(scores.dtype())], S => {
        let scores = RowMajor::<S>::of(scores)?;
        if may_share && strips::most_for(boxes.len()) > 1
            && let Some(strips) = Strips::choose(boxes, &plan.cutoff().passing(&scores)?)?
        {
            let keep = strips.run(rule, &|members| sort::rank_among(&scores, members))?;
            return memory::collect(keep.iter().take(plan.max_output).map(|&index| index as usize));
        }
        select_from_best(plan, &scores, &|order| select(plan, boxes, labels, order))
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
pub(super) fn select<B: NmsBox>(plan: &Plan, boxes: &[B], labels: Option<&[i64]>, order: &[u32]) -> Result<Vec<usize>> {
    let verdicts = by_label(boxes, labels, order, &|members, _, verdicts| suppress(plan, members, verdicts))?;
    let mut keep = search::with_verdict(KEPT, &verdicts, order.iter().map(|&index| index as usize))?;
    keep.truncate(plan.max_output);
    Ok(keep)
}

/// Takes one label's boxes, best first, and their positions in the ranking, unless they are all of it. It writes a
/// verdict for each, where zeros are at first.
pub(super) type Judge<'a, B, T> = dyn Fn(&[B], Option<&[u32]>, &mut [T]) -> Result<()> + Sync + 'a;

/// The verdicts on the boxes listed in `order`. Each label is a task.
#[inline]
pub(super) fn by_label<B: Pod + Send + Sync, T: Pod + Send>(
    boxes: &[B],
    labels: Option<&[i64]>,
    order: &[u32],
    judge: &Judge<B, T>,
) -> Result<Scratch<T>> {
    let mut verdicts = Scratch::<T>::zeroed(&[order.len()])?;
    let Some(labels) = labels else {
        judge(&memory::gather(boxes, order)?, None, &mut verdicts)?;
        return Ok(verdicts);
    };
    let groups = labels::group(order, labels)?;
    let mut grouped_verdicts = Scratch::<T>::zeroed(&[order.len()])?;
    let (mut rest, mut tasks) = (&mut grouped_verdicts[..], memory::with_capacity(groups.sizes.len())?);
    tasks.extend(
        groups.members()?.into_iter().map_while(|members| Some((members, rest.split_off_mut(..members.len())?))),
    );
    // Longest first, so that no thread is left with a long one at the end.
    tasks.sort_unstable_by_key(|task| std::cmp::Reverse(task.0.len()));
    executor::for_each(tasks, order.len() * CYCLES_PER_BOX, |(positions, verdicts)| {
        let mut members = Scratch::<B>::new(&[positions.len()])?;
        members.iter_mut().zip(positions).for_each(|(member, &at)| *member = boxes[order[at as usize] as usize]);
        judge(&members, Some(positions), verdicts)
    })?;
    let places = &mut verdicts[..];
    groups
        .positions
        .iter()
        .zip(&*grouped_verdicts)
        .for_each(|(&position, &verdict)| places[position as usize] = verdict);
    Ok(verdicts)
}

/// Marks as [`KEPT`] the first `max_output` survivors of `candidates`, which compete and come best first.
fn suppress<B: NmsBox>(plan: &Plan, candidates: &[B], verdicts: &mut [u8]) -> Result<()> {
    let rule = plan.rule::<B::Real>();
    if rule.threshold < Real::ZERO {
        return suppress_at_negative_threshold(candidates, rule, plan.max_output, verdicts);
    }
    search::run(candidates, rule, plan.max_output, None, verdicts)
}

/// Here even boxes far apart suppress each other, so hardly any are kept and there is nothing to vectorise.
fn suppress_at_negative_threshold<B: NmsBox>(
    candidates: &[B],
    rule: Rule<B::Real>,
    room: usize,
    verdicts: &mut [u8],
) -> Result<()> {
    let mut kept: Vec<B> = memory::with_capacity(candidates.len().min(room))?;
    for (nth, (&shape, flag)) in candidates.iter().zip(verdicts).enumerate() {
        let rivals = if rule.is_greedy { &kept } else { &candidates[..nth] };
        if kept.len() < room && !rivals.iter().any(|&better| better.overlap(shape) > rule.threshold) {
            *flag = KEPT;
            kept.push(shape);
        }
    }
    Ok(())
}
