//! The operators. Each checks its arguments once, into a plan, and a back end accepts only a plan.

pub(crate) mod deform_conv2d;
pub(crate) mod masks;
pub(crate) mod ms_deform_attn;
pub(crate) mod nms;
pub(crate) mod overlap;
pub(crate) mod roi;
