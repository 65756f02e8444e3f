//! Launches task-aligned assignment, which never waits for the GPU. `cuda/assign.cu` has the algorithm.
#![allow(unsafe_code)]

use super::{AssignTaskAlignedInputs, AssignTaskAlignedOptions, Plan};
use crate::cuda::Gpu;
use crate::cuda::generated::assign::{AssignParams, BEST_BYTES, BOUNDS_BYTES, TALLY_BYTES};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, WARP, for_real, metric_code, module, product};
use crate::{Result, ViewMut};

static MODULE: Module = module!("assign");

pub(super) fn run(
    gpu: &Gpu,
    Plan { images, points, classes, objects }: Plan,
    inputs: AssignTaskAlignedInputs,
    options: &AssignTaskAlignedOptions,
    [matches, targets]: [ViewMut; 2],
) -> Result<()> {
    if images == 0 || points == 0 {
        return Ok(());
    }
    let (context, all_points) = (Context::enter(gpu)?, product([images, points]));
    let tallies = context.allocate_zeroed(product([all_points, TALLY_BYTES]).saturating_add(product([images, 4])))?;
    let sizes = [points.div_ceil(WARP) * BOUNDS_BYTES, product([images, objects, BEST_BYTES])];
    let (_memory, [bounds, bests]) = context.allocate_each(sizes)?;
    let [pairs, overlaps] = inputs.pairs.map(|views| views.map(Tensor::from)).unwrap_or_default();
    let params = AssignParams {
        scores: inputs.scores.into(),
        boxes: inputs.boxes.into(),
        points: inputs.points.into(),
        truth: inputs.truth.into(),
        labels: inputs.labels.into(),
        regions: inputs.regions.unwrap_or(inputs.truth).into(),
        pairs,
        overlaps,
        matches: matches.into(),
        targets: targets.into(),
        images: images as u64,
        point_count: points as u64,
        classes: classes as u64,
        objects: objects as u64,
        pair_count: inputs.pairs.map_or(0, |[pairs, _]| pairs.shape()[0] as u64),
        is_listed: inputs.pairs.is_some().into(),
        metric: metric_code(options.metric),
        top_k: options.top_k.min(points) as u64,
        final_k: options.final_k.unwrap_or(points).min(points) as u64,
        claims_only_positive: options.positive_only.into(),
        keeps_only_positive: (options.positive_only && options.final_k.is_some()).into(),
        alpha: options.alpha,
        beta: options.beta,
        eps: options.eps,
        bounds,
        tallies: tallies.address(),
        bests,
        is_spoilt: tallies.address() + (all_points * TALLY_BYTES) as u64,
    };
    // SAFETY: the tensors are views of checked shapes, and each array was sized above. The kernels check every label
    // and listed point before they index by it.
    unsafe {
        context.launch(&MODULE, "assign_bound", points.div_ceil(BLOCK), BLOCK, &params)?;
        for pass in ["assign_claim", "assign_contest", "assign_keep"] {
            let blocks = product([images, objects]).div_ceil(BLOCK / WARP);
            context.launch(&MODULE, &for_real(pass, inputs.precision()), blocks, BLOCK, &params)?;
        }
        context.launch(&MODULE, "assign_write", all_points.div_ceil(BLOCK), BLOCK, &params)
    }
}
