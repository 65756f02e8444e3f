//! RoIAlign.

mod cpu;
pub(crate) mod multi_scale;
mod spread;

use super::bins::{BinRule, Sampling};
use super::crop::cpu::{self as crop, Normalisation};
use super::direct::Direct;
use super::linear::{self, Kernels};
use super::regions::{RoiSet, Upright};
use super::route::{self, Job, Route};
use super::schedule::pooling;
use super::shape;
use super::variant::Variant;
use super::weights::Weights;
#[cfg(feature = "cuda")]
use super::{cuda, plan::Plan};
#[cfg(feature = "cuda")]
use crate::device::Gpu;
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// The settings of [`roi_align`]. The default is a scale of 1, adaptive sampling and no alignment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoiAlignOptions {
    pub(crate) spatial_scale: f64,
    pub(crate) sampling: Sampling,
}

impl Default for RoiAlignOptions {
    fn default() -> Self {
        Self { spatial_scale: 1.0, sampling: Sampling::default() }
    }
}

impl RoiAlignOptions {
    /// The factor from box coordinates to the map's pixels.
    #[must_use]
    pub fn spatial_scale(self, spatial_scale: f64) -> Self {
        Self { spatial_scale, ..self }
    }

    /// Samples per bin along each axis, at most 32. With 0, a bin takes as many as it is pixels wide, rounded up.
    #[must_use]
    pub fn sampling_ratio(self, sampling_ratio: u32) -> Self {
        Self { sampling: Sampling { ratio: sampling_ratio, ..self.sampling }, ..self }
    }

    /// Whether pixel centres lie at half-integers, as in detectron2. If not, each side of a RoI is at least one pixel.
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { sampling: Sampling { aligned, ..self.sampling }, ..self }
    }
}

impl Variant for RoiAlignOptions {
    type Region = Upright;

    fn rule(&self) -> BinRule {
        BinRule::Sampled(self.sampling)
    }

    fn scales(&self) -> &[f64] {
        std::slice::from_ref(&self.spatial_scale)
    }
}

/// Cuts each box into a grid of bins, and gives each bin the mean of bilinear samples of `input`.
///
/// `input` is `[N, C, H, W]`. `boxes` is `[K, 5]`, as (image index, x1, y1, x2, y2). `output` is
/// `[K, C, rows, columns]`, and its shape sets the grid. A box with a coordinate that is not finite gives NaN.
///
/// ```
/// use boxwood::{RoiAlignOptions, View, ViewMut, roi_align};
///
/// let map = [1.0f32, 2.0, 3.0, 4.0];
/// let boxes = [0.0f32, 0.0, 0.0, 2.0, 2.0];
/// let mut mean = [0.0f32];
/// roi_align(
///     View::new(&map, &[1, 1, 2, 2])?,
///     View::new(&boxes, &[1, 5])?,
///     &RoiAlignOptions::default().aligned(true),
///     ViewMut::new(&mut mean, &[1, 1, 1, 1])?,
/// )?;
/// assert_eq!(mean, [2.5]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_align(input: View, boxes: View, options: &RoiAlignOptions, output: ViewMut) -> Result<()> {
    linear::forward::<Separable, _>(options, &[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`roi_align`]'s input, given that of its output.
pub fn roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &RoiAlignOptions,
    grad_input: ViewMut,
) -> Result<()> {
    linear::backward::<Separable, _>(options, grad_output, boxes, vec![grad_input])
}

/// The shape of [`roi_align`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// assert_eq!(boxwood::roi_align_output_shape(&[2, 256, 50, 68], &[100, 5], [7, 7])?, [100, 256, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_align_output_shape(input: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    shape::of_output::<RoiAlignOptions>(&[input], boxes, output_size)
}

/// The kernels, for one map or several. They weigh rows and columns separately.
struct Separable;

impl Kernels for Separable {
    type Region = Upright;

    fn forward_on_cpu<F: Real>(set: &RoiSet, maps: &[View], output: ViewMut) -> Result<()> {
        let (job, channels) = (Job::forward::<F>(set, maps, output.shape()[1]), output.shape()[1]);
        match route::choose(&job, &[Route::Crops, Route::Direct]) {
            Route::Crops => crop::forward(set, maps, &Normalisation::NONE, output),
            Route::Direct => Direct::new(set, job.direct_cycles(), channels, channels).forward::<F>(maps, output),
            route => pooling::forward::<F>(set, &Weights::new(set)?, route.order(), maps, output),
        }
    }

    fn backward_on_cpu<F: Real>(set: &RoiSet, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        let (job, channels) = (Job::backward::<F>(set, &grad_maps, grad_output.shape()[1]), grad_output.shape()[1]);
        match route::choose(&job, &[Route::Direct]) {
            Route::Direct => {
                Direct::new(set, job.direct_cycles(), channels, channels).backward::<F>(grad_output, grad_maps)
            }
            route => pooling::backward::<F>(set, &Weights::for_backward(set)?, route.order(), grad_output, grad_maps),
        }
    }

    #[cfg(feature = "cuda")]
    fn forward_on_gpu(gpu: &Gpu, plan: &Plan, maps: &[View], boxes: View, output: ViewMut) -> Result<()> {
        cuda::forward(gpu, "roi_linear", plan, maps, boxes, output, None)
    }

    #[cfg(feature = "cuda")]
    fn backward_on_gpu(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        cuda::gather(gpu, plan, grad_output, boxes, grad_maps)
    }
}

/// Defines the options of an operator that always samples as an aligned RoIAlign does.
macro_rules! aligned_options {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// The default is a scale of 1 and adaptive sampling.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub struct $name(pub(crate) $crate::RoiAlignOptions);

        impl Default for $name {
            fn default() -> Self {
                Self($crate::RoiAlignOptions::default().aligned(true))
            }
        }

        impl $name {
            /// As [`RoiAlignOptions::spatial_scale`](crate::RoiAlignOptions::spatial_scale).
            #[must_use]
            pub fn spatial_scale(self, spatial_scale: f64) -> Self {
                Self(self.0.spatial_scale(spatial_scale))
            }

            /// As [`RoiAlignOptions::sampling_ratio`](crate::RoiAlignOptions::sampling_ratio).
            #[must_use]
            pub fn sampling_ratio(self, sampling_ratio: u32) -> Self {
                Self(self.0.sampling_ratio(sampling_ratio))
            }
        }
    };
}
pub(super) use aligned_options;
