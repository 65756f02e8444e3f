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

use crate::{
    BoxIouOptions, BoxIouRotatedOptions, CropBoxesOptions, DeformConv2dInputs, DeformConv2dOptions, Element,
    MaskIouOptions, MsDeformAttnInputs, MsDeformAttnOptions, MultiScaleRoiAlignOptions, PasteMasksOptions,
    PsRoiAlignOptions, Result, RoiAlignOptions, RoiAlignRotatedOptions, RoiPoolOptions, Tensor, View, device, memory,
};

/// Only the first input needs this, as the operator holds the others against it.
pub(crate) fn expect_cpu(name: &'static str, input: View) -> Result<()> {
    device::expect_cpu(name, input.gpu(), "where the result is allocated (on a GPU, write into a view)")
}

/// [`box_iou`](crate::box_iou). The result is `[N, M]`, or `[N]` if aligned, after any batch axis.
pub fn box_iou<T: Element>(boxes1: View, boxes2: View, options: &BoxIouOptions) -> Result<Tensor<T>> {
    expect_cpu("boxes1", boxes1)?;
    let shape = crate::box_iou_output_shape(boxes1.shape(), boxes2.shape(), options)?;
    Tensor::written_by(&shape, |output| crate::box_iou(boxes1, boxes2, options, output))
}

/// [`box_iou_rotated`](crate::box_iou_rotated). The result is `[N, M]`, or `[N]` if aligned, after any batch axis.
pub fn box_iou_rotated<T: Element>(boxes1: View, boxes2: View, options: &BoxIouRotatedOptions) -> Result<Tensor<T>> {
    expect_cpu("boxes1", boxes1)?;
    let shape = crate::box_iou_rotated_output_shape(boxes1.shape(), boxes2.shape(), options)?;
    Tensor::written_by(&shape, |output| crate::box_iou_rotated(boxes1, boxes2, options, output))
}

/// [`roi_align`](crate::roi_align), with `output_size` bins down and across.
pub fn roi_align<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiAlignOptions,
) -> Result<Tensor<T>> {
    expect_cpu("input", input)?;
    let shape = crate::roi_align_output_shape(input.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::roi_align(input, boxes, options, output))
}

/// [`roi_align_rotated`](crate::roi_align_rotated), with `output_size` bins down and across.
pub fn roi_align_rotated<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiAlignRotatedOptions,
) -> Result<Tensor<T>> {
    expect_cpu("input", input)?;
    let shape = crate::roi_align_rotated_output_shape(input.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::roi_align_rotated(input, boxes, options, output))
}

/// [`roi_pool`](crate::roi_pool), with `output_size` bins down and across. It gives no `argmax`.
pub fn roi_pool<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiPoolOptions,
) -> Result<Tensor<T>> {
    expect_cpu("input", input)?;
    let shape = crate::roi_pool_output_shape(input.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::roi_pool(input, boxes, options, output, None))
}

/// [`ps_roi_align`](crate::ps_roi_align), with `output_size` bins down and across.
pub fn ps_roi_align<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &PsRoiAlignOptions,
) -> Result<Tensor<T>> {
    expect_cpu("input", input)?;
    let shape = crate::ps_roi_align_output_shape(input.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::ps_roi_align(input, boxes, options, output))
}

/// [`ps_roi_pool`](crate::ps_roi_pool), with `output_size` bins down and across.
pub fn ps_roi_pool<T: Element>(
    input: View,
    boxes: View,
    output_size: [usize; 2],
    options: &RoiPoolOptions,
) -> Result<Tensor<T>> {
    expect_cpu("input", input)?;
    let shape = crate::ps_roi_pool_output_shape(input.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::ps_roi_pool(input, boxes, options, output))
}

/// [`multi_scale_roi_align`](crate::multi_scale_roi_align), with `output_size` bins down and across.
pub fn multi_scale_roi_align<T: Element>(
    features: &[View],
    boxes: View,
    output_size: [usize; 2],
    options: &MultiScaleRoiAlignOptions,
) -> Result<Tensor<T>> {
    features.iter().try_for_each(|&map| expect_cpu("features", map))?;
    let maps = memory::collect(features.iter().map(View::shape))?;
    let shape = crate::multi_scale_roi_align_output_shape(&maps, boxes.shape(), output_size, options)?;
    Tensor::written_by(&shape, |output| crate::multi_scale_roi_align(features, boxes, options, output))
}

/// [`crop_boxes`](crate::crop_boxes), with crops of `output_size` rows and columns.
pub fn crop_boxes<T: Element>(
    images: View,
    boxes: View,
    output_size: [usize; 2],
    options: &CropBoxesOptions,
) -> Result<Tensor<T>> {
    expect_cpu("images", images)?;
    let shape = crate::crop_boxes_output_shape(options.channels_last(images)?.shape(), boxes.shape(), output_size)?;
    Tensor::written_by(&shape, |output| crate::crop_boxes(images, boxes, options, output))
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
    expect_cpu("masks", masks)?;
    let shape =
        crate::paste_masks_output_shape(masks.shape(), boxes.shape(), clip.as_ref().map(View::shape), image_size)?;
    Tensor::written_by(&shape, |zeros| crate::paste_masks(masks, boxes, clip, &options.output_is_zeroed(true), zeros))
}

/// [`masks_to_boxes`](crate::masks_to_boxes). The result is `[N, 4]`.
pub fn masks_to_boxes<T: Element>(masks: View) -> Result<Tensor<T>> {
    expect_cpu("masks", masks)?;
    let shape = crate::masks_to_boxes_output_shape(masks.shape())?;
    Tensor::written_by(&shape, |output| crate::masks_to_boxes(masks, output))
}

/// [`masks_to_boxes_above`](crate::masks_to_boxes_above). The result is `[N, 4]`.
pub fn masks_to_boxes_above<T: Element>(masks: View, threshold: f64) -> Result<Tensor<T>> {
    expect_cpu("masks", masks)?;
    let shape = crate::masks_to_boxes_output_shape(masks.shape())?;
    Tensor::written_by(&shape, |output| crate::masks_to_boxes_above(masks, threshold, output))
}

/// [`mask_iou`](crate::mask_iou). The result is `[N, M]`.
pub fn mask_iou<T: Element>(masks1: View, masks2: View, options: &MaskIouOptions) -> Result<Tensor<T>> {
    expect_cpu("masks1", masks1)?;
    let shape = crate::mask_iou_output_shape(masks1.shape(), masks2.shape())?;
    Tensor::written_by(&shape, |output| crate::mask_iou(masks1, masks2, options, output))
}

/// [`deform_conv2d`](crate::deform_conv2d). The result is `[N, O, output height, output width]`.
pub fn deform_conv2d<T: Element>(inputs: DeformConv2dInputs, options: &DeformConv2dOptions) -> Result<Tensor<T>> {
    expect_cpu("input", inputs.input)?;
    let shape = crate::deform_conv2d_output_shape(inputs.input.shape(), inputs.weight.shape(), options)?;
    Tensor::written_by(&shape, |output| crate::deform_conv2d(inputs, options, output))
}

/// [`ms_deform_attn`](crate::ms_deform_attn). The result is `[B, Q, heads * D]`.
pub fn ms_deform_attn<T: Element>(inputs: MsDeformAttnInputs, options: &MsDeformAttnOptions) -> Result<Tensor<T>> {
    expect_cpu("value", inputs.value)?;
    let shape = crate::ms_deform_attn_output_shape(
        inputs.value.shape(),
        inputs.spatial_shapes.shape(),
        inputs.sampling_locations.shape(),
        inputs.attention_weights.shape(),
        options,
    )?;
    Tensor::written_by(&shape, |output| crate::ms_deform_attn(inputs, options, output))
}
