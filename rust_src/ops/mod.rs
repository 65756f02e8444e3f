//! The operators. Each checks its arguments once, into a plan, and a back end accepts only a plan.

pub(crate) mod deform_conv2d;
pub(crate) mod nms;
mod roi;
pub(crate) mod roi_align;
