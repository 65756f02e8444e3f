//! Launches RoIAlign of rotated boxes.
#![allow(unsafe_code)]

use crate::cuda::Gpu;
use crate::cuda::generated::roi_align_rotated::RotatedParams;
use crate::cuda::launch::{BLOCK, Context, Module, check_counts, for_access, for_real, module, product};
use crate::cuda::sums::{Bound, Sums};
use crate::ops::roi::plan::Plan;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

static MODULE: Module = module!("roi_align_rotated");

/// Launches a thread for each bin and `width` channels of `pooled`. `tensors` has the parameters that are tensors.
///
/// # Safety
/// Those must have the shapes that `plan` was made for.
unsafe fn launch(
    context: &Context,
    kernel: &str,
    plan: &Plan,
    pooled: &Layout,
    width: usize,
    tensors: RotatedParams,
) -> Result<()> {
    check_counts("input", pooled)?;
    let (rois, channels) = (pooled.shape()[0], pooled.shape()[1]);
    let blocks_per_roi = product([channels.div_ceil(width), plan.bins[0], plan.bins[1]]).div_ceil(BLOCK);
    let params = RotatedParams {
        images: plan.images as u64,
        channels: channels as u64,
        size: plan.levels[0].size.map(|side| side as u64),
        bins: plan.bins.map(|bins| bins as u64),
        ratio: plan.rule.ratio().into(),
        is_double: plan.double.into(),
        scale: plan.levels[0].scale,
        blocks_per_roi: blocks_per_roi as u64,
        ..tensors
    };
    // SAFETY: the caller's promise, and the kernel skips the samples that are off the map.
    unsafe { context.launch(&MODULE, kernel, product([rois, blocks_per_roi]), BLOCK, &params) }
}

pub(super) fn forward(gpu: &Gpu, plan: &Plan, map: View, boxes: View, output: ViewMut) -> Result<()> {
    let (layout, kernel) = (*output.layout(), for_access("rotated_forward", [map.dtype(), output.dtype()]));
    let tensors =
        RotatedParams { map: map.into(), boxes: boxes.into(), pooled: output.into(), ..RotatedParams::default() };
    // SAFETY: the plan was made for these views.
    unsafe { launch(&Context::enter(gpu)?, &kernel, plan, &layout, 4, tensors) }
}

pub(super) fn backward(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_map: ViewMut) -> Result<()> {
    let context = Context::enter(gpu)?;
    // The weights of one bin add up to at most 1, so it counts as one term.
    let terms = product([boxes.shape()[0], plan.bins[0], plan.bins[1]]);
    let sums = Sums::new(&context, grad_map, plan.sum_dtype, Bound { terms, products: 1, factors: &[grad_output] })?;
    let tensors = RotatedParams {
        boxes: boxes.into(),
        pooled: grad_output.into(),
        sums: sums.params(),
        ..RotatedParams::default()
    };
    // SAFETY: the plan was made for these views, and the sums have the shape of the map.
    unsafe { launch(&context, &for_real("rotated_backward", plan.sum_dtype), plan, grad_output.layout(), 1, tensors) }?;
    sums.finish(&context)
}
