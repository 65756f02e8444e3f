//! Launches multi-class NMS, which never waits for the GPU. `cuda/multiclass_nms.cu` has the algorithm.
#![allow(unsafe_code)]

use super::{Detections, MulticlassNmsOptions, Plan};
use crate::cuda::Gpu;
use crate::cuda::generated::multiclass_nms::{KEPT_BYTES, MulticlassParams};
use crate::cuda::generated::{Candidates, DEPTH, SHORTLIST};
use crate::cuda::launch::{BLOCK, Context, Module, Tensor, for_real, format_code, module, product};
use crate::ops::nms::Kind;
use crate::ops::nms::cuda::Comparison;
use crate::{Result, View};

static MODULE: Module = module!("multiclass_nms");

/// More than a trained detector passes at any usual threshold. They take 768 KB for each image.
const MOST_LISTED: usize = 65_536;

pub(super) fn run(
    gpu: &Gpu,
    plan: &Plan,
    boxes: View,
    scores: View,
    options: &MulticlassNmsOptions,
    output: Detections,
) -> Result<()> {
    let (context, [images, count, classes]) = (Context::enter(gpu)?, scores.layout().dims("scores", "[B, N, C]")?);
    let (best_class_only, strides) = (options.takes_best_class(), scores.layout().strides());
    let lanes_are_classes = !best_class_only && classes > 1 && strides[2] < strides[1];
    let [across, deep] = match (lanes_are_classes, best_class_only) {
        (true, _) => [classes, count],
        (_, true) => [count, classes.min(1)],
        _ => [count, classes],
    };
    let (capacity, blocks_per_image) =
        ((across * deep).min(MOST_LISTED), (across * deep.div_ceil(DEPTH)).div_ceil(BLOCK));
    let comparison = Comparison::new(&context, plan, Kind::Upright, boxes)?;
    let sizes = [4, 8 * capacity, 4 * capacity, product([plan.max_output, KEPT_BYTES])];
    let (_memory, [passed, keys, ids, kept]) = context.allocate_each(sizes.map(|bytes| product([images, bytes])))?;
    let candidates = Candidates {
        scores: scores.into(),
        count: count as u64,
        classes: classes as u64,
        best_class_only: best_class_only.into(),
        lanes_are_classes: lanes_are_classes.into(),
        threshold: plan.score_threshold.unwrap_or(f64::NAN),
        capacity: capacity as u64,
        keys,
        ids,
        passed,
    };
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
        candidates,
        blocks_per_image: blocks_per_image as u64,
        class_agnostic: options.class_agnostic.into(),
        format: format_code(options.format),
        room: plan.max_output as u64,
        criterion: comparison.criterion,
        kept,
    };
    // SAFETY: the tensors are views of checked shapes, and each array was sized above for every image.
    unsafe {
        context.zero(passed, (4 * images).max(1))?;
        context.launch(&MODULE, "multiclass_list", product([images, blocks_per_image]), BLOCK, &params)?;
        context.launch(&MODULE, &for_real("multiclass_walk", comparison.dtype), images, SHORTLIST, &params)
    }
}
