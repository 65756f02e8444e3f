//! Cuts the kernels that read the value into tasks of some queries of one image, in one head or all.

use super::Plan;
use super::sampler::Block;
use crate::cpu::bilinear::OCTET;
use crate::cpu::{executor, pages};
use crate::tensor::Tiles;
use crate::{Result, ViewMut};

/// Samples times octets in a task: some tens of microseconds.
const TASK_WORK: usize = 8192;

/// Calls `run` on each block, with its parts of `results`. They are `[B, Q, heads, ...]` and not empty.
pub(super) fn for_each<const N: usize>(
    plan: &Plan,
    results: [Option<ViewMut>; N],
    run: impl Fn(&Block, [Option<ViewMut>; N]) -> Result<()> + Sync,
) -> Result<()> {
    // With one head at a time, the pixels around neighbouring queries stay in L2.
    let (heads, head_tasks) = if plan.rereads_pixels() { (1, plan.heads) } else { (plan.heads, 1) };
    let query_work = (heads * plan.points.max(1)).saturating_mul(plan.depth() / OCTET);
    let queries = (TASK_WORK * head_tasks.min(8)).div_ceil(query_work);
    let query_tasks = plan.queries.div_ceil(queries);
    let mut tiles = [const { None }; N];
    for (tiles, result) in tiles.iter_mut().zip(results) {
        if let Some(mut result) = result {
            pages::fault_in(&mut result)?;
            *tiles = Some(Tiles::new(result, [1, queries, heads])?);
        }
    }
    let cycles = (plan.images * plan.queries * head_tasks).saturating_mul(query_work).saturating_mul(10);
    executor::for_each(0..plan.images * head_tasks * query_tasks, cycles, |task| {
        let (image, head, nth) = (task / query_tasks / head_tasks, task / query_tasks % head_tasks, task % query_tasks);
        let queries = nth * queries..plan.queries.min((nth + 1) * queries);
        let block = Block { image, queries, heads: head..head + heads, levels: 0..plan.shapes.len() };
        run(&block, tiles.each_ref().map(|tiles| Some(tiles.as_ref()?.claim([image, nth, head]).select(0, 0))))
    })
}
