//! The operators on instance masks.

pub(crate) mod bits;
pub(crate) mod declaration;
pub(crate) mod paste;
