//! The operators on masks, as front ends see them.

use super::bits::iou::{self, MaskIouOptions};
use super::bits::nms::{self, MaskNmsOptions};
use super::bits::{Inside, boxes};
use super::paste::{self, PasteMasksOptions};
use crate::declaration::{Arguments, Job, Operator, Output, Search};
use crate::device::return_on_gpu;
use crate::dtype::DType;
use crate::{OverlapMetric, Result, View};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new("masks_to_boxes(Tensor masks, float? threshold=None, bool strict=False) -> Tensor", |call| {
            masks_to_boxes(call.get("masks")?, inside(call)?)
        }),
        Operator::new(
            "mask_iou(Tensor masks1, Tensor masks2, str metric, float? threshold=None, bool strict=False) -> Tensor",
            |call| {
                let metric = OverlapMetric::parse_among(call.get("metric")?, iou::METRICS)?;
                mask_iou(call.get("masks1")?, call.get("masks2")?, MaskIouOptions { metric, inside: inside(call)? })
            },
        ),
        Operator::selection(
            "mask_nms(Tensor masks, Tensor scores, Tensor? idxs, float iou_threshold, str metric, \
             float? threshold=None, bool strict=False) -> Tensor",
            mask_nms,
        ),
        Operator::new(
            "paste_masks(Tensor masks, Tensor boxes, Tensor? clip, SymInt[2] image_size, float? threshold, \
             str padding) -> Tensor",
            |call| {
                let mut options = PasteMasksOptions::default().padding(call.text("padding")?.parse()?);
                options.threshold = call.get("threshold")?;
                let size = call.sizes("image_size", 1)?;
                paste_masks(call.get("masks")?, call.get("boxes")?, call.get("clip")?, size, options)
            },
        ),
    ]
}

/// Without a threshold any value but 0 is inside, and `strict` refuses floats that are negative or not whole. The
/// public functions are strict. torchvision's `masks_to_boxes` is not, and nor are programs exported with 0.2.
fn inside(call: Arguments) -> Result<Inside> {
    let without_threshold = if call.get("strict")? { Inside::Whole } else { Inside::Nonzero };
    Ok(call.get::<Option<f64>>("threshold")?.map_or(without_threshold, Inside::Above))
}

pub(crate) fn masks_to_boxes(masks: View, inside: Inside) -> Result<Job> {
    let output = Output::new(&boxes::masks_to_boxes_output_shape(masks.shape())?, DType::F32);
    Ok(Job::new([output], move |[output]| boxes::run(masks, inside, output)))
}

pub(crate) fn mask_iou<'a>(first: View<'a>, second: View<'a>, options: MaskIouOptions) -> Result<Job<'a>> {
    let output = Output::new(&iou::mask_iou_output_shape(first.shape(), second.shape())?, DType::F32);
    Ok(Job::new([output], move |[output]| iou::mask_iou(first, second, &options, output)))
}

fn mask_nms(call: Arguments) -> Result<Search> {
    let metric = OverlapMetric::parse_among(call.get("metric")?, nms::METRICS)?;
    let options = MaskNmsOptions { iou_threshold: call.get("iou_threshold")?, metric, inside: inside(call)? };
    let (masks, scores, idxs) = (call.view("masks")?, call.view("scores")?, call.get::<Option<View>>("idxs")?);
    nms::check_shapes(masks.layout(), scores.layout(), idxs.as_ref().map(View::layout))?;
    Ok(Box::new(move |_| {
        let (masks, gpu) = nms::prepare(masks, scores, idxs, &options)?;
        return_on_gpu!(gpu => {
            Ok(Job::of_gpu_indices(super::bits::cuda::nms(gpu, masks, scores, idxs, metric, options.iou_threshold)?))
        });
        Ok(Job::of_indices(nms::on_cpu(masks, scores, idxs, &options)?))
    }))
}

pub(crate) fn paste_masks<'a>(
    masks: View<'a>,
    boxes: View<'a>,
    clip: Option<View<'a>>,
    image_size: [usize; 2],
    options: PasteMasksOptions,
) -> Result<Job<'a>> {
    let clip_shape = clip.as_ref().map(View::shape);
    let shape = paste::shape_of_any_size(masks.shape(), boxes.shape(), clip_shape, image_size)?;
    let output = Output::new(&shape, if options.threshold.is_some() { DType::Bool } else { masks.dtype() });
    Ok(Job::preferring_zeros(output, move |output, is_zeroed| {
        paste::paste_masks(masks, boxes, clip, &options.output_is_zeroed(is_zeroed), output)
    }))
}
