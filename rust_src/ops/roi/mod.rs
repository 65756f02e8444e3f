//! The operators that pool regions of interest (RoIs) from feature maps.
//!
//! Each variant has a folder with its options and its kernels. It describes itself as a [`variant::Variant`], from which
//! [`plan`] checks a call. On the CPU its kernels then run [`direct`]ly if there is little to do for each RoI, and on a
//! [`schedule`] otherwise. [`crop`] has the kernels for few channels and many bins. [`route`] chooses among them.

pub(crate) mod align;
pub(crate) mod bins;
pub(crate) mod crop;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cuda")]
mod cuda_rotated;
#[cfg(feature = "cuda")]
mod cuda_scatter;
pub(crate) mod declaration;
mod direct;
pub(crate) mod forcing;
mod lattice;
mod linear;
mod plan;
pub(crate) mod pool;
pub(crate) mod position_sensitive;
mod pyramid;
mod regions;
pub(crate) mod rotated;
mod route;
mod schedule;
mod shape;
mod variant;
mod weights;
