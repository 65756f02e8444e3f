//! The operators. Each checks its arguments once, into a plan, and a back end accepts only a plan.

pub(crate) mod box_iou_rotated;
pub(crate) mod deform_conv2d;
pub(crate) mod ms_deform_attn;
pub(crate) mod multi_scale_roi_align;
pub(crate) mod nms;
pub(crate) mod ps_roi_align;
pub(crate) mod ps_roi_pool;
mod roi;
pub(crate) mod roi_align;
pub(crate) mod roi_align_rotated;
pub(crate) mod roi_pool;
