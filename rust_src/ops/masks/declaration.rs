//! The operators on masks, as front ends see them.

use super::bits::iou::{self, MaskIouOptions};
use super::bits::nms::{self, MaskNmsOptions};
use super::bits::{Inside, boxes};
use super::components::{self, ConnectedComponentsOptions};
use super::paste::{self, PasteMasksOptions};
use super::resize::{self, ResizeArgmaxOptions, ResizeMasksOptions};
use super::sampling;
use crate::declaration::{Arguments, Job, Operator, Output, Search};
use crate::device::return_on_gpu;
use crate::dtype::DType;
use crate::error::expect_number;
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
        Operator::new(
            "resize_masks(Tensor masks, Tensor? clip, SymInt[2] size, float? threshold, SymInt[]? via, \
             SymInt[]? window) -> Tensor",
            |call| {
                let mut options = ResizeMasksOptions::default();
                options.threshold = call.get("threshold")?;
                (options.via, options.window) = (call.optional_sizes("via", 1)?, call.optional_sizes("window", 0)?);
                resize_masks(call.get("masks")?, call.get("clip")?, call.sizes("size", 1)?, options)
            },
        )
        .without_cuda_kernel(),
        Operator::new(
            "resize_argmax(Tensor scores, Tensor? weights, SymInt[2] size, SymInt[]? via, SymInt[]? window) -> Tensor",
            |call| {
                let (via, window) = (call.optional_sizes("via", 1)?, call.optional_sizes("window", 0)?);
                let options = ResizeArgmaxOptions { via, window };
                resize_argmax(call.get("scores")?, call.get("weights")?, call.sizes("size", 1)?, options)
            },
        )
        .without_cuda_kernel(),
        Operator::new("connected_components(Tensor masks, int connectivity) -> (Tensor, Tensor)", |call| {
            let options = ConnectedComponentsOptions::default().connectivity(call.get("connectivity")?);
            connected_components(call.get("masks")?, options)
        })
        .without_cuda_kernel(),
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
    Ok(Job::preferring_zeros([output], move |[output], is_zeroed| {
        paste::paste_masks(masks, boxes, clip, &options.output_is_zeroed(is_zeroed), output)
    }))
}

pub(crate) fn resize_masks<'a>(
    masks: View<'a>,
    clip: Option<View<'a>>,
    size: [usize; 2],
    options: ResizeMasksOptions,
) -> Result<Job<'a>> {
    let [count, height, width] = sampling::dims(masks.layout(), &[("clip", clip.as_ref().map(View::layout))])?;
    resize::kept([height, width], options.via, options.window)?;
    sampling::expect_sides("size", size)?;
    expect_number("threshold", options.threshold.unwrap_or_default())?;
    let dtype = if options.threshold.is_some() { DType::Bool } else { masks.dtype() };
    Ok(Job::preferring_zeros([Output::new(&[count, size[0], size[1]], dtype)], move |[output], is_zeroed| {
        resize::resize_masks(masks, clip, &options.output_is_zeroed(is_zeroed), output)
    }))
}

pub(crate) fn resize_argmax<'a>(
    scores: View<'a>,
    weights: Option<View<'a>>,
    size: [usize; 2],
    options: ResizeArgmaxOptions,
) -> Result<Job<'a>> {
    let [count, _, height, width] = resize::argmax_dims(scores.layout(), weights.as_ref().map(View::layout))?;
    resize::kept([height, width], options.via, options.window)?;
    sampling::expect_sides("size", size)?;
    let output = Output::new(&[count, size[0], size[1]], DType::I64);
    Ok(Job::new([output], move |[output]| resize::resize_argmax(scores, weights, &options, output)))
}

pub(crate) fn connected_components(masks: View, options: ConnectedComponentsOptions) -> Result<Job> {
    components::check(masks.layout(), &options)?;
    Ok(Job::preferring_zeros([Output::new(masks.shape(), DType::I32); 2], move |outputs, is_zeroed| {
        components::connected_components(masks, &options.output_is_zeroed(is_zeroed), outputs)
    }))
}
