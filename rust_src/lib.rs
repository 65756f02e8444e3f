//! The operators that object detectors are built from, with SIMD kernels chosen at run time.
//!
//! ```
//! use boxwood::{CropBoxesOptions, Tensor, View, YoloOptions, owned, yolo_detections};
//!
//! # let (mut output, pixels) = (vec![0.0f32; 84 * 8400], vec![0u8; 640 * 640 * 3]);
//! # output.iter_mut().step_by(8400).zip([320.0, 240.0, 100.0, 80.0, 0.9]).for_each(|(to, from)| *to = from);
//! // What a YOLO model has found in a frame.
//! let found = yolo_detections(View::new(&output, &[1, 84, 8400])?, &YoloOptions::default())?;
//!
//! // Each of those objects, cut out and resized for a second network.
//! let corners: Vec<[f32; 4]> = found.iter().map(|object| object.corners).collect();
//! let boxes = View::new(corners.as_flattened(), &[corners.len(), 4])?;
//! let frame = View::new(&pixels, &[640, 640, 3])?;
//! let crops: Tensor<f32> = owned::crop_boxes(frame, boxes, [96, 96], &CropBoxesOptions::default())?;
//! assert_eq!(crops.shape(), [found.len(), 3, 96, 96]);
//! # assert_eq!(found.len(), 1);
//! # Ok::<(), boxwood::Error>(())
//! ```
//!
//! Every input is a [`View`]: a slice of any element type, with a shape. Views can be [sliced](View::slice_axis) and
//! [transposed](View::transpose) without a copy.
//!
//! | To | Call |
//! |---|---|
//! | Turn a detector's raw output into [`Detection`]s | [`yolo_frames`] after [`letterbox`], or else [`yolo_detections`] or [`owned::multiclass_nms`] |
//! | Get the indices of the boxes to keep | [`nms`] and its relatives, which return a `Vec` |
//! | Turn a segmenter's logits into COCO's strings or polygons | [`RleMasks`] |
//! | Get any other operator's result as a new [`Tensor`] | Its function in [`owned`] |
//! | Reuse a buffer, or run on a GPU | Its function here, such as [`roi_align`], which writes into a [`ViewMut`]. One such as [`roi_align_output_shape`] tells how large that must be |
//!
//! Large jobs run on rayon: in the caller's pool inside `ThreadPool::install`, and in the global one otherwise. The
//! result has the same bits at any number of threads. Bad input is an [`Error`], never a panic.
//!
//! | Feature | Adds |
//! |---|---|
//! | `ndarray` | `TryFrom` ndarray's views for [`View`] and [`ViewMut`], and `TryFrom` a [`Tensor`] for its arrays |
//! | `image` | `TryFrom` an `&ImageBuffer` or a `&DynamicImage` for [`View`] |
//! | `cuda` | The module `cuda`. The driver is loaded at run time, and building needs no toolkit |
//! | `cublas` | Deformable convolution on a GPU |
//! | `libtorch` | Nothing for Rust. Built as a `cdylib`, the crate then registers its operators with libtorch |

#[cfg(any(feature = "python", feature = "libtorch"))]
mod binding;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod declaration;
mod device;
mod dtype;
mod error;
mod geometry;
#[cfg(feature = "libtorch")]
mod libtorch;
mod memory;
mod ops;
pub mod owned;
#[cfg(feature = "python")]
mod python;
mod real;
mod series;
mod tensor;
mod vector;
mod yolo;

pub use cpu::simd::simd_level;
pub use dtype::{Element, Readable};
pub use error::{Error, Result};
pub use geometry::format::BoxFormat;
pub use geometry::metric::OverlapMetric;
pub use half::{bf16, f16};
pub use ops::assign::{AssignTaskAlignedInputs, AssignTaskAlignedOptions, assign_task_aligned};
pub use ops::deform_conv2d::{
    DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, deform_conv2d, deform_conv2d_backward,
    deform_conv2d_output_shape,
};
pub use ops::masks::bits::boxes::{masks_to_boxes, masks_to_boxes_above, masks_to_boxes_output_shape};
pub use ops::masks::bits::iou::{MaskIouOptions, mask_iou, mask_iou_output_shape};
pub use ops::masks::bits::nms::{MaskNmsOptions, mask_nms};
pub use ops::masks::components::{ConnectedComponentsOptions, connected_components};
pub use ops::masks::paste::{PasteMasksOptions, paste_masks, paste_masks_output_shape};
pub use ops::masks::resize::{ResizeArgmaxOptions, ResizeMasksOptions, resize_argmax, resize_masks};
pub use ops::masks::runs::RleMasks;
pub use ops::masks::runs::coco::CocoCounts;
pub use ops::masks::runs::polygons::{Polygon, Ring};
pub use ops::masks::sampling::axis::MaskPadding;
pub use ops::ms_deform_attn::{
    MsDeformAttnGradients, MsDeformAttnInputs, MsDeformAttnOptions, ms_deform_attn, ms_deform_attn_backward,
    ms_deform_attn_output_shape,
};
pub use ops::nms::merge::{MergeBoxesOptions, MergeMethod, MergedBoxes, merge_boxes};
pub use ops::nms::multiclass::{Detections, MulticlassNmsOptions, multiclass_nms, multiclass_nms_output_shape};
pub use ops::nms::soft::{SoftNmsOptions, soft_nms};
pub use ops::nms::{NmsOptions, batched_nms, nms, nms_rotated};
pub use ops::overlap::rotated::{
    BoxIouRotatedOptions, box_iou_rotated, box_iou_rotated_backward, box_iou_rotated_output_shape,
};
pub use ops::overlap::upright::{BoxIouOptions, box_iou, box_iou_backward, box_iou_output_shape};
pub use ops::roi::align::multi_scale::{
    MultiScaleRoiAlignOptions, multi_scale_roi_align, multi_scale_roi_align_backward,
    multi_scale_roi_align_output_shape,
};
pub use ops::roi::align::{RoiAlignOptions, roi_align, roi_align_backward, roi_align_output_shape};
pub use ops::roi::crop::letterbox::{LetterboxOptions, letterbox};
pub use ops::roi::crop::{CropBoxesOptions, crop_boxes, crop_boxes_output_shape};
pub use ops::roi::pool::{RoiPoolOptions, roi_pool, roi_pool_backward, roi_pool_output_shape};
pub use ops::roi::position_sensitive::align::{
    PsRoiAlignOptions, ps_roi_align, ps_roi_align_backward, ps_roi_align_output_shape,
};
pub use ops::roi::position_sensitive::pool::{ps_roi_pool, ps_roi_pool_backward, ps_roi_pool_output_shape};
pub use ops::roi::rotated::{
    RoiAlignRotatedOptions, roi_align_rotated, roi_align_rotated_backward, roi_align_rotated_output_shape,
};
pub use owned::detections::Detection;
pub use tensor::{Tensor, View, ViewMut};
pub use yolo::frames::{FrameDetections, yolo_frames};
pub use yolo::{YoloLayout, YoloOptions, YoloTask, yolo_detections};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;

#[cfg(all(doctest, feature = "image"))]
#[doc = include_str!("../docs/guides/rust.md")]
struct ManualExamples;
