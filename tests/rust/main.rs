//! The crate's public interface, against naive references. `make test` runs this at every SIMD level.

mod allocation;
#[cfg(feature = "cuda")]
mod cuda;
mod fuzz;
#[cfg(feature = "image")]
mod image;
mod misread;
#[cfg(feature = "ndarray")]
mod ndarray;
mod nms;
mod owned;
mod paste;
mod released;
mod roi;
mod shapes;
mod views;
mod yolo;
