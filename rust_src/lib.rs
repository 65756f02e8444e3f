//! The operators that object detectors are built from, with SIMD kernels chosen at run time.
//!
//! ```
//! use boxwood::{NmsOptions, View, nms};
//!
//! let boxes = [0.0f32, 0.0, 10.0, 10.0, 1.0, 1.0, 11.0, 11.0, 20.0, 20.0, 30.0, 30.0];
//! let scores = [0.8f32, 0.9, 0.7];
//! let options = NmsOptions::new(0.5).score_threshold(0.05).max_output(100);
//! assert_eq!(nms(View::new(&boxes, &[3, 4])?, View::new(&scores, &[3])?, &options)?, [1, 2]);
//! # Ok::<(), boxwood::Error>(())
//! ```
//!
//! An operator reads [`View`]s of any strides and element types, and writes into a [`ViewMut`] that the caller owns.
//! A function such as [`roi_align_output_shape`] tells how large that must be. NMS returns a `Vec` instead.
//! Large jobs run on rayon: in the caller's pool inside `ThreadPool::install`, and in the global one otherwise. The
//! result has the same bits at any number of threads. Bad input is an [`Error`], never a panic.
//!
//! | Feature | Adds |
//! |---|---|
//! | `ndarray` | `TryFrom` ndarray's views, for [`View`] and [`ViewMut`] |
//! | `cuda` | The module `cuda`. The driver is loaded at run time, and building needs no toolkit |
//! | `cublas` | Deformable convolution on a GPU |
//! | `libtorch` | Nothing for Rust. Built as a `cdylib`, the crate then registers its operators with libtorch |

#[cfg(any(feature = "python", feature = "libtorch"))]
mod binding;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
mod dtype;
mod error;
mod geometry;
#[cfg(feature = "libtorch")]
mod libtorch;
mod memory;
mod ops;
#[cfg(feature = "python")]
mod python;
mod real;
mod tensor;
mod vector;

pub use cpu::simd::simd_level;
pub use dtype::{Element, Readable};
pub use error::{Error, Result};
pub use geometry::format::BoxFormat;
pub use geometry::metric::OverlapMetric;
pub use half::{bf16, f16};
pub use ops::deform_conv2d::{
    DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, deform_conv2d, deform_conv2d_backward,
    deform_conv2d_output_shape,
};
pub use ops::masks::bits::boxes::{masks_to_boxes, masks_to_boxes_output_shape};
pub use ops::masks::bits::iou::{MaskIouOptions, mask_iou, mask_iou_output_shape};
pub use ops::masks::bits::nms::{MaskNmsOptions, mask_nms};
pub use ops::masks::paste::{MaskPadding, PasteMasksOptions, paste_masks, paste_masks_output_shape};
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
pub use ops::roi::crop::{CropBoxesOptions, crop_boxes, crop_boxes_output_shape};
pub use ops::roi::pool::{RoiPoolOptions, roi_pool, roi_pool_backward, roi_pool_output_shape};
pub use ops::roi::position_sensitive::align::{
    PsRoiAlignOptions, ps_roi_align, ps_roi_align_backward, ps_roi_align_output_shape,
};
pub use ops::roi::position_sensitive::pool::{ps_roi_pool, ps_roi_pool_backward, ps_roi_pool_output_shape};
pub use ops::roi::rotated::{
    RoiAlignRotatedOptions, roi_align_rotated, roi_align_rotated_backward, roi_align_rotated_output_shape,
};
pub use tensor::{View, ViewMut};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;
