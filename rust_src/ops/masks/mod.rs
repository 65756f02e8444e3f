//! The operators on instance masks.

pub(crate) mod bits;
