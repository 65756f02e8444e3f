//! The operators. Each checks its arguments once, into a plan, and a back end accepts only a plan.

pub(crate) mod assign;
pub(crate) mod deform_conv2d;
pub(crate) mod masks;
pub(crate) mod ms_deform_attn;
pub(crate) mod nms;
pub(crate) mod overlap;
pub(crate) mod roi;

use std::sync::LazyLock;

use crate::declaration::Operator;

/// All that the Python package and the library for libtorch offer.
#[cfg_attr(not(any(feature = "python", feature = "libtorch")), allow(dead_code))]
pub(crate) static OPERATORS: LazyLock<Vec<Operator>> = LazyLock::new(|| {
    let families = [
        nms::declaration::operators(),
        overlap::declaration::operators(),
        roi::declaration::operators(),
        masks::declaration::operators(),
        deform_conv2d::declaration::operators(),
        ms_deform_attn::declaration::operators(),
        assign::declaration::operators(),
    ];
    families.into_iter().flatten().collect()
});
