//! Launches multi-class NMS, which never waits for the GPU. `cuda/multiclass_nms.cu` has the algorithm.
#![allow(unsafe_code)]

use super::{Detections, MulticlassNmsOptions, Plan};
use crate::cuda::Gpu;
use crate::cuda::generated::multiclass_nms::{KEPT_BYTES, MulticlassParams};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_real, format_code, module, product};
use crate::cuda::ranking::Ranking;
use crate::ops::nms::Kind;
use crate::ops::nms::cuda::Comparison;
use crate::{Result, View};

static MODULE: Module = module!("multiclass_nms");

pub(super) fn run(
    gpu: &Gpu,
    plan: &Plan,
    boxes: View,
    scores: View,
    options: &MulticlassNmsOptions,
    output: Detections,
) -> Result<()> {
    let (context, images) = (Context::enter(gpu)?, scores.shape()[0]);
    let ranking = Ranking::new(&context, scores, plan.score_threshold, options.takes_best_class())?;
    let comparison = Comparison::new(&context, plan, Kind::Upright, boxes)?;
    let kept = context.allocate(product([images, plan.max_output, KEPT_BYTES]))?;
    // Boxes that all classes share get a class axis that does not move.
    let mut corners = Tensor::from(boxes);
    if boxes.shape().len() == 3 {
        corners.strides.swap(2, 3);
    }
    let params = MulticlassParams {
        boxes: corners,
        max_output: output.indices.shape()[1] as u64,
        indices: output.indices.into(),
        labels: output.labels.into(),
        counts: output.counts.into(),
        ranking: ranking.ranked,
        classes: scores.shape()[2] as u64,
        class_agnostic: options.class_agnostic.into(),
        format: format_code(options.format),
        room: plan.max_output as u64,
        criterion: comparison.criterion,
        kept: kept.address(),
    };
    // SAFETY: the tensors are views of checked shapes, and `kept` has `room` boxes for each image.
    unsafe { context.launch(&MODULE, &for_real("multiclass_walk", comparison.dtype), images, BLOCK, &params) }
}
