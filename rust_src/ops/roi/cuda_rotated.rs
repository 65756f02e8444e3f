//! Launches RoIAlign of rotated boxes.
#![allow(unsafe_code)]

use crate::cuda::Gpu;
use crate::cuda::generated::roi_align_rotated::BATCH_BINS;
use crate::cuda::generated::{ROTATED_BLOCK_CHANNELS, RotatedParams};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, check_counts, for_access, for_real, module, product};
use crate::cuda::sums::{Bound, Sums};
use crate::ops::roi::lattice::Rotated;
use crate::ops::roi::plan::Plan;
use crate::ops::roi::regions::Region;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("roi_align_rotated");

/// The parameters and the number of blocks. A block has a run of the bins and of the channels of one RoI.
fn params(plan: &Plan, boxes: View, pooled: (Layout, Tensor)) -> (RotatedParams, usize) {
    let (rois, channels) = (pooled.0.shape()[0], pooled.0.shape()[1]);
    // With few channels, as in crops, it takes more bins to repay setting up the RoI.
    let most_bins = if channels <= 4 { 4 * BLOCK } else { BATCH_BINS };
    let bins = product(plan.bins);
    let runs_of_bins = bins.div_ceil(most_bins);
    let blocks_per_roi = product([channels.div_ceil(ROTATED_BLOCK_CHANNELS), runs_of_bins]);
    let params = RotatedParams {
        boxes: boxes.into(),
        pooled: pooled.1,
        index_columns: (boxes.shape()[1] - Rotated::NUMBERS) as u64,
        images: plan.images as u64,
        channels: channels as u64,
        size: plan.levels[0].size.map(|side| side as u64),
        bins: plan.bins.map(|bins| bins as u64),
        ratio: plan.rule.ratio().into(),
        is_double: plan.double.into(),
        scale: plan.levels[0].scale,
        blocks_per_roi: blocks_per_roi as u64,
        block_bins: bins.div_ceil(runs_of_bins.max(1)) as u64,
        ..RotatedParams::default()
    };
    (params, product([rois, blocks_per_roi]))
}

pub(super) fn forward_params(plan: &Plan, map: View, boxes: View, output: ViewMut) -> Result<(RotatedParams, usize)> {
    check_counts("output", output.layout())?;
    let (params, blocks) = params(plan, boxes, (*output.layout(), output.into()));
    Ok((RotatedParams { map: map.into(), ..params }, blocks))
}

pub(super) fn forward(gpu: &Gpu, plan: &Plan, map: View, boxes: View, output: ViewMut) -> Result<()> {
    let kernel = for_access("rotated_forward", [map.dtype(), output.dtype()]);
    let (params, blocks) = forward_params(plan, map, boxes, output)?;
    // SAFETY: the plan was made for these views, and the kernel skips the samples that are off the map.
    unsafe { Context::enter(gpu)?.launch(&MODULE, &kernel, blocks, BLOCK, &params) }
}

pub(super) fn backward(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_map: ViewMut) -> Result<()> {
    check_counts("grad_output", grad_output.layout())?;
    let context = Context::enter(gpu)?;
    // The weights of one bin add up to at most 1, so it counts as one term.
    let terms = product([boxes.shape()[0], plan.bins[0], plan.bins[1]]);
    let sums = Sums::new(&context, grad_map, plan.sum_dtype, Bound { terms, products: 1, factors: &[grad_output] })?;
    let (params, blocks) = params(plan, boxes, (*grad_output.layout(), grad_output.into()));
    let (kernel, params) = (
        for_real("rotated_backward", plan.sum_dtype),
        RotatedParams { map: sums.tensor()?, sums: sums.params(), ..params },
    );
    // SAFETY: as going forward, and the sums have the shape of the map.
    unsafe { context.launch(&MODULE, &kernel, blocks, BLOCK, &params) }?;
    sums.finish(&context)
}
