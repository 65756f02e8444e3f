//! Cuts the kernels that read the value into tasks of some queries of one image, in one head or all.
//!
//! A value that is copied is copied a few heads at a time, just before their tasks. Samples first touch its pixels in
//! no order that the hardware foresees, so they must find them in L3: from memory they take more than twice as long.

use std::ops::Range;

use super::Plan;
use super::sampler::Block;
use super::value::Value;
use crate::cpu::bilinear::OCTET;
use crate::cpu::convert::Stored;
use crate::cpu::{executor, pages};
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Samples times octets in a task: some tens of microseconds.
const TASK_WORK: usize = 8192;
/// Enough that threads finish a job together.
const THREAD_TASKS: usize = 16;
/// A thread's share of L3, for the heads that are copied together.
const COPIED_BYTES: usize = 1 << 20;
/// With a larger head for each thread, they push each other out of L3.
const OWN_BYTES: usize = 4 << 20;

/// Calls `run` on each block, with its parts of `results`. They are `[B, Q, heads, ...]` and not empty.
pub(super) fn for_each<T: Stored, const N: usize>(
    plan: &Plan,
    value: View,
    results: [Option<ViewMut>; N],
    run: impl Fn(&Value<T>, &Block, [Option<ViewMut>; N]) -> Result<()> + Sync,
) -> Result<()> {
    let copy = |groups, heads| Value::copy(plan, value, groups, heads);
    for_each_with(plan, Value::borrow(plan, value), (plan.pixels, copy), results, run)
}

/// [`for_each`] with the value in any form. Unless it is `borrowed`, `copy` makes it of some groups of so many heads,
/// with `pixels` for each head.
pub(super) fn for_each_with<V: Sync, const N: usize>(
    plan: &Plan,
    borrowed: Option<V>,
    (pixels, copy): (usize, impl Fn(Range<usize>, usize) -> Result<V> + Sync),
    results: [Option<ViewMut>; N],
    run: impl Fn(&V, &Block, [Option<ViewMut>; N]) -> Result<()> + Sync,
) -> Result<()> {
    // With one head at a time, the pixels around neighbouring queries stay in L2.
    let (heads, image_groups) = if plan.rereads_pixels() { (1, plan.heads) } else { (plan.heads, 1) };
    let query_work = (heads * plan.points.max(1)).saturating_mul(plan.depth() / OCTET);
    let (groups, threads) = (plan.images * image_groups, executor::threads());
    let group_bytes = heads.saturating_mul(pixels).saturating_mul(plan.depth()).saturating_mul(plan.storage.size());
    let step = if borrowed.is_some() { groups } else { (threads * COPIED_BYTES / group_bytes).clamp(1, groups) };
    // No result depends on the cut, so many threads get shorter tasks.
    let [fewest, most] = [TASK_WORK / 4, TASK_WORK * image_groups.min(8)].map(|work| work.div_ceil(query_work));
    let queries = (step * plan.queries / (threads * THREAD_TASKS)).clamp(fewest, most);
    let mut tiles = [const { None }; N];
    for (tiles, result) in tiles.iter_mut().zip(results) {
        if let Some(mut result) = result {
            pages::fault_in(&mut result)?;
            *tiles = Some(Tiles::new(result, [1, queries, heads])?);
        }
    }
    let group_tasks = plan.queries.div_ceil(queries);
    let cycles = |groups: usize| (groups * plan.queries).saturating_mul(query_work).saturating_mul(10);
    let run_groups = |value: &V, groups: Range<usize>| {
        executor::for_each(groups.start * group_tasks..groups.end * group_tasks, cycles(groups.len()), |task| {
            let (group, nth) = (task / group_tasks, task % group_tasks);
            let (image, head) = (group / image_groups, group % image_groups);
            let queries = nth * queries..plan.queries.min((nth + 1) * queries);
            let block = Block { image, queries, heads: head..head + heads, levels: 0..plan.shapes.len() };
            let own = tiles.each_ref().map(|tiles| Some(tiles.as_ref()?.claim([image, nth, head]).select(0, 0)));
            run(value, &block, own)
        })
    };
    if let Some(value) = borrowed {
        return run_groups(&value, 0..groups);
    }
    let copy_and_run = |groups: Range<usize>| run_groups(&copy(groups.clone(), heads)?, groups);
    // Cores that have no L3 in common are slow to read each other's copies. So while there are enough heads to go round,
    // a thread copies one and runs all of its tasks.
    let has_own_groups = plan.rereads_pixels() && groups >= 2 * threads && group_bytes <= OWN_BYTES;
    let owned = if has_own_groups { groups / threads * threads } else { 0 };
    executor::for_each(0..owned, cycles(owned), |group| copy_and_run(group..group + 1))?;
    (owned..groups).step_by(step).try_for_each(|first| copy_and_run(first..groups.min(first + step)))
}
