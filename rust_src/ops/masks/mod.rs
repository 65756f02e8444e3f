//! The operators on instance masks.

pub(crate) mod bits;
pub(crate) mod paste;
