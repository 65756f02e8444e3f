//! The operators on NVIDIA GPUs, through [`cudarc`].
//!
//! The functions are the ones that run on the CPU. Give them views of device buffers, and they queue their kernels on
//! the [`Gpu`]'s stream and return without waiting. Only those that return a `Vec` wait, for their result. A RoI with a
//! bad image index gives NaN instead of an error, since finding it would mean waiting.
//!
//! These refuse a view on a GPU: `soft_nms`, `merge_boxes`, `letterbox`, `resize_masks`, `resize_argmax`,
//! `connected_components`, `yolo_detections`, `yolo_frames`, and all of `RleMasks` and `owned`.
//!
//! ```no_run
//! use boxwood::cuda::{Gpu, cudarc::driver::CudaContext};
//! use boxwood::{RoiAlignOptions, roi_align};
//!
//! let stream = CudaContext::new(0)?.default_stream();
//! let map = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?;
//! let boxes = stream.clone_htod(&[0.0f32, 0.0, 0.0, 2.0, 2.0])?;
//! let mut mean = stream.alloc_zeros::<f32>(1)?;
//!
//! let gpu = Gpu::new(stream.clone());
//! roi_align(
//!     gpu.read(&map).view(&[1, 1, 2, 2])?,
//!     gpu.read(&boxes).view(&[1, 5])?,
//!     &RoiAlignOptions::default().aligned(true),
//!     gpu.write(&mut mean).view(&[1, 1, 1, 1])?,
//! )?;
//! assert_eq!(stream.clone_dtoh(&mean)?, [2.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
#[cfg(feature = "cublas")]
mod blas;
mod device;
mod driver;
pub(crate) mod elementwise;
#[rustfmt::skip]
pub(crate) mod generated;
mod cudarc_host;
pub(crate) mod indices;
pub(crate) mod launch;
mod once_map;
mod ptx;
pub(crate) mod ranking;
pub(crate) mod sums;

pub use cudarc;
pub use cudarc_host::{Reading, Writing};

pub use crate::device::gpu::Gpu;
pub(crate) use crate::device::gpu::{Buffer, Host, Matrices};
