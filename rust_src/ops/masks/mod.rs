//! The operators on instance masks.

mod bands;
pub(crate) mod bits;
pub(crate) mod components;
pub(crate) mod declaration;
pub(crate) mod paste;
mod regions;
pub(crate) mod resize;
pub(crate) mod runs;
pub(crate) mod sampling;
