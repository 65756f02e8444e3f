//! The operators in a form that allocates the result.
//!
//! Each has the name, the inputs and the options of the function that writes into a view. Where the shape of that view
//! chooses a size, the size is an argument before the options. The type of the [`Tensor`] chooses that of its elements,
//! whatever the inputs hold.
//!
//! ```
//! use boxwood::{RoiAlignOptions, Tensor, View, owned};
//!
//! let features = vec![1.0f32; 8 * 20 * 20];
//! let input = View::new(&features, &[1, 8, 20, 20])?;
//! let boxes = View::new(&[0.0f32, 2.0, 2.0, 16.0, 9.0], &[1, 5])?;
//! let pooled: Tensor<f32> = owned::roi_align(input, boxes, [7, 7], &RoiAlignOptions::default())?;
//! assert_eq!(pooled.shape(), [1, 8, 7, 7]);
//! # Ok::<(), boxwood::Error>(())
//! ```
//!
//! A result that cannot be allocated gives [`Error::OutOfMemory`](crate::Error::OutOfMemory). Results lie in the host's
//! memory, so views on a GPU are refused.

pub(crate) mod detections;

pub use detections::multiclass_nms;

use crate::declaration::Job;
use crate::ops::assign::declaration as assign;
use crate::ops::deform_conv2d::declaration as convolution;
use crate::ops::masks::bits::Inside;
use crate::ops::masks::declaration as masks;
use crate::ops::ms_deform_attn::declaration as attention;
use crate::ops::overlap::declaration as overlap;
use crate::ops::roi::declaration as roi;
use crate::{
    AssignTaskAlignedInputs, AssignTaskAlignedOptions, BoxIouOptions, BoxIouRotatedOptions, ConnectedComponentsOptions,
    CropBoxesOptions, DeformConv2dInputs, DeformConv2dOptions, Element, LetterboxOptions, MaskIouOptions,
    MsDeformAttnInputs, MsDeformAttnOptions, MultiScaleRoiAlignOptions, PasteMasksOptions, PsRoiAlignOptions,
    ResizeArgmaxOptions, ResizeMasksOptions, Result, RoiAlignOptions, RoiAlignRotatedOptions, RoiPoolOptions, Tensor,
    View, device, memory,
};

/// Only the first input needs this, as the operator holds the others against it.
pub(crate) fn expect_cpu(name: &'static str, input: View) -> Result<()> {
    device::expect_cpu(name, input.gpu(), "where the result is allocated (on a GPU, write into a view)")
}

/// Runs a job with one result, whose first input is called `name`. `T` takes the place of the declared dtype.
fn run<T: Element>(name: &'static str, first: View, job: Job) -> Result<Tensor<T>> {
    expect_cpu(name, first)?;
    Tensor::written_by(job.outputs[0].shape(), |zeros| (job.fill)(vec![zeros], true))
}

/// [`run`], for a job with two results.
fn run_both<T: Element, U: Element>(name: &'static str, first: View, job: Job) -> Result<(Tensor<T>, Tensor<U>)> {
    expect_cpu(name, first)?;
    let mut second = None;
    let result = Tensor::written_by(job.outputs[0].shape(), |zeros| {
        second = Some(Tensor::written_by(job.outputs[1].shape(), |others| (job.fill)(vec![zeros, others], true))?);
        Ok(())
    })?;
    Ok((result, second.expect("both were written")))
}

/// [`box_iou`](crate::box_iou). The result is `[N, M]`, or `[N]` if aligned, after any batch axis.
pub fn box_iou<T: Element>(boxes1: View, boxes2: View, options: &BoxIouOptions) -> Result<Tensor<T>> {
    run("boxes1", boxes1, overlap::UPRIGHT.job(boxes1, boxes2, *options)?)
}

/// [`box_iou_rotated`](crate::box_iou_rotated). The result is `[N, M]`, or `[N]` if aligned, after any batch axis.
pub fn box_iou_rotated<T: Element>(boxes1: View, boxes2: View, options: &BoxIouRotatedOptions) -> Result<Tensor<T>> {
    run("boxes1", boxes1, overlap::ROTATED.job(boxes1, boxes2, *options)?)
}

/// [`roi_align`](crate::roi_align), with `output_size` bins down and across.
pub fn roi_align<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiAlignOptions,
) -> Result<Tensor<T>> {
    run("input", input, roi::ROI_ALIGN.job(input, boxes, output_size, *options)?)
}

/// [`roi_align_rotated`](crate::roi_align_rotated), with `output_size` bins down and across.
pub fn roi_align_rotated<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiAlignRotatedOptions,
) -> Result<Tensor<T>> {
    run("input", input, roi::ROI_ALIGN_ROTATED.job(input, boxes, output_size, *options)?)
}

/// [`roi_pool`](crate::roi_pool), with `output_size` bins down and across. It gives no `argmax`.
pub fn roi_pool<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiPoolOptions,
) -> Result<Tensor<T>> {
    run("input", input, roi::ROI_POOL.job(input, boxes, output_size, *options)?)
}

/// [`ps_roi_align`](crate::ps_roi_align), with `output_size` bins down and across.
pub fn ps_roi_align<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &PsRoiAlignOptions,
) -> Result<Tensor<T>> {
    run("input", input, roi::PS_ROI_ALIGN.job(input, boxes, output_size, *options)?)
}

/// [`ps_roi_pool`](crate::ps_roi_pool), with `output_size` bins down and across.
pub fn ps_roi_pool<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiPoolOptions,
) -> Result<Tensor<T>> {
    run("input", input, roi::PS_ROI_POOL.job(input, boxes, output_size, *options)?)
}

/// [`multi_scale_roi_align`](crate::multi_scale_roi_align), with `output_size` bins down and across.
pub fn multi_scale_roi_align<T: Element>(
    features: &[View],
    boxes: View,
    output_size: [usize; 2],
    options: &MultiScaleRoiAlignOptions,
) -> Result<Tensor<T>> {
    let job =
        roi::multi_scale_roi_align(memory::collect(features.iter().copied())?, boxes, output_size, options.clone())?;
    run("features", features[0], job)
}

/// [`crop_boxes`](crate::crop_boxes), with crops of `output_size` rows and columns.
pub fn crop_boxes<T: Element>(
    images: View,
    boxes: View,
    output_size: [usize; 2],
    options: &CropBoxesOptions,
) -> Result<Tensor<T>> {
    run("images", images, roi::crop_boxes(images, boxes, output_size, options.clone())?)
}

/// [`letterbox`](crate::letterbox), to an input of `size` rows and columns. The result is `[frames, C, rows, columns]`.
pub fn letterbox<T: Element>(images: &[View], size: [usize; 2], options: &LetterboxOptions) -> Result<Tensor<T>> {
    Tensor::written_by(&options.output_shape(images, size)?, |output| crate::letterbox(images, options, output))
}

/// [`paste_masks`](crate::paste_masks), into images of this height and width. With a threshold, `T` must be `u8`.
///
/// ```
/// use boxwood::{PasteMasksOptions, Tensor, View, owned};
///
/// let (masks, boxes) = (View::new(&[1.0f32], &[1, 1, 1])?, View::new(&[1.0f32, 0.0, 3.0, 1.0], &[1, 4])?);
/// let options = PasteMasksOptions::default().threshold(0.5);
/// let inside: Tensor<u8> = owned::paste_masks(masks, boxes, None, [1, 4], &options)?;
/// assert_eq!(inside.as_slice(), [0, 1, 1, 0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn paste_masks<T: Element>(
    masks: View,
    boxes: View,
    clip: Option<View>,
    image_size: [usize; 2],
    options: &PasteMasksOptions,
) -> Result<Tensor<T>> {
    run("masks", masks, masks::paste_masks(masks, boxes, clip, image_size, *options)?)
}

/// [`resize_masks`](crate::resize_masks), to this height and width. With a threshold, `T` must be `u8`.
pub fn resize_masks<T: Element>(
    masks: View,
    clip: Option<View>,
    size: [usize; 2],
    options: &ResizeMasksOptions,
) -> Result<Tensor<T>> {
    run("masks", masks, masks::resize_masks(masks, clip, size, *options)?)
}

/// [`resize_argmax`](crate::resize_argmax), to this height and width.
pub fn resize_argmax(
    scores: View,
    weights: Option<View>,
    size: [usize; 2],
    options: &ResizeArgmaxOptions,
) -> Result<Tensor<i64>> {
    run("scores", scores, masks::resize_argmax(scores, weights, size, *options)?)
}

/// [`connected_components`](crate::connected_components). The results are the labels and the areas.
pub fn connected_components(masks: View, options: &ConnectedComponentsOptions) -> Result<[Tensor<i32>; 2]> {
    run_both("masks", masks, masks::connected_components(masks, *options)?).map(Into::into)
}

/// [`masks_to_boxes`](crate::masks_to_boxes). The result is `[N, 4]`.
pub fn masks_to_boxes<T: Element>(masks: View) -> Result<Tensor<T>> {
    run("masks", masks, masks::masks_to_boxes(masks, Inside::Whole)?)
}

/// [`masks_to_boxes_above`](crate::masks_to_boxes_above). The result is `[N, 4]`.
pub fn masks_to_boxes_above<T: Element>(masks: View, threshold: f64) -> Result<Tensor<T>> {
    run("masks", masks, masks::masks_to_boxes(masks, Inside::Above(threshold))?)
}

/// [`mask_iou`](crate::mask_iou). The result is `[N, M]`.
pub fn mask_iou<T: Element>(masks1: View, masks2: View, options: &MaskIouOptions) -> Result<Tensor<T>> {
    run("masks1", masks1, masks::mask_iou(masks1, masks2, *options)?)
}

/// [`deform_conv2d`](crate::deform_conv2d). The result is `[N, O, output height, output width]`.
pub fn deform_conv2d<T: Element>(inputs: DeformConv2dInputs, options: &DeformConv2dOptions) -> Result<Tensor<T>> {
    run("input", inputs.input, convolution::forward(inputs, *options)?)
}

/// [`ms_deform_attn`](crate::ms_deform_attn). The result is `[B, Q, heads * D]`.
pub fn ms_deform_attn<T: Element>(inputs: MsDeformAttnInputs, options: &MsDeformAttnOptions) -> Result<Tensor<T>> {
    run("value", inputs.value, attention::forward(inputs, options.clone())?)
}

/// [`assign_task_aligned`](crate::assign_task_aligned). The results are the matches and the targets, both `[B, A]`.
pub fn assign_task_aligned<T: Element>(
    inputs: AssignTaskAlignedInputs,
    options: &AssignTaskAlignedOptions,
) -> Result<(Tensor<i64>, Tensor<T>)> {
    run_both("scores", inputs.scores, assign::job(inputs, *options)?)
}
