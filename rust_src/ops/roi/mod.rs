//! The operators that pool regions of interest (RoIs) from feature maps.

pub(crate) mod align;
mod bins;
#[cfg(feature = "cuda")]
mod cuda;
mod direct;
mod plan;
pub(crate) mod pool;
pub(crate) mod position_sensitive;
mod pyramid;
mod regions;
pub(crate) mod rotated;
mod schedule;
mod weights;
