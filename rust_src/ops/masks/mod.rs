//! Operators on instance masks.

pub(crate) mod paste;
