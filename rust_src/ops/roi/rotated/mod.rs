//! RoIAlign of rotated boxes.

mod cpu;
mod samples;

use super::align::aligned_options;
use super::bins::BinRule;
use super::crop::cpu::{self as crop, Normalisation};
use super::lattice::Rotated;
use super::linear::{self, Kernels};
use super::regions::RoiSet;
use super::route::{self, Job, Route};
use super::schedule::pooling;
use super::shape;
use super::variant::Variant;
#[cfg(feature = "cuda")]
use super::{cuda_rotated as cuda, plan::Plan};
#[cfg(feature = "cuda")]
use crate::device::Gpu;
use crate::real::Real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};
use cpu::Lattices;

aligned_options! {
    /// The settings of [`roi_align_rotated`].
    RoiAlignRotatedOptions
}

impl Variant for RoiAlignRotatedOptions {
    type Region = Rotated;
    /// Rotated sampling is not separable, so its cost is the square of this.
    const MOST_LARGE_RATIO: u32 = 256;

    fn rule(&self) -> BinRule {
        self.0.rule()
    }

    fn scales(&self) -> &[f64] {
        self.0.scales()
    }

    /// Samples are added one by one, so it depends on how many a pixel of the average map gets.
    fn has_long_gradient_sums(&self, map: &Layout, pooled: &Layout) -> bool {
        const MOST_SAMPLES: usize = 192;
        let ratio = self.rule().ratio().max(1) as usize;
        pooled.len().saturating_mul(ratio * ratio) / MOST_SAMPLES > map.len()
    }
}

/// Aligned [`roi_align`](crate::roi_align) whose grid of bins turns with the box.
///
/// `boxes` is `[K, 6]`, as (image index, cx, cy, w, h, degrees counter-clockwise on screen).
///
/// ```
/// use boxwood::{RoiAlignRotatedOptions, View, ViewMut, roi_align_rotated};
///
/// let (map, boxes) = ([1.0f32, 2.0, 3.0, 4.0], [0.0f32, 1.0, 1.0, 2.0, 2.0, 90.0]);
/// let mut turned = [0.0f32; 4];
/// roi_align_rotated(
///     View::new(&map, &[1, 1, 2, 2])?,
///     View::new(&boxes, &[1, 6])?,
///     &RoiAlignRotatedOptions::default(),
///     ViewMut::new(&mut turned, &[1, 1, 2, 2])?,
/// )?;
/// assert_eq!(turned, [3.0, 1.0, 4.0, 2.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_align_rotated(input: View, boxes: View, options: &RoiAlignRotatedOptions, output: ViewMut) -> Result<()> {
    linear::forward::<Sampled, _>(options, &[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`roi_align_rotated`]'s input, given that of its output.
pub fn roi_align_rotated_backward(
    grad_output: View,
    boxes: View,
    options: &RoiAlignRotatedOptions,
    grad_input: ViewMut,
) -> Result<()> {
    linear::backward::<Sampled, _>(options, grad_output, boxes, vec![grad_input])
}

/// The shape of [`roi_align_rotated`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// assert_eq!(boxwood::roi_align_rotated_output_shape(&[2, 256, 50, 68], &[100, 6], [7, 7])?, [100, 256, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn roi_align_rotated_output_shape(input: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    shape::of_output::<RoiAlignRotatedOptions>(&[input], boxes, output_size)
}

/// The kernels, which go sample by sample.
struct Sampled;

impl Kernels for Sampled {
    type Region = Rotated;

    fn forward_on_cpu<F: Real>(set: &RoiSet<Rotated>, maps: &[View], output: ViewMut) -> Result<()> {
        let channels = output.shape()[1];
        match route::choose(&Job::forward::<F>(set, maps, channels), &[Route::Crops]) {
            Route::Crops => crop::forward(set, maps, &Normalisation::NONE, output),
            route => pooling::forward::<F>(set, &Lattices::new(set, channels)?, route.order(), maps, output),
        }
    }

    fn backward_on_cpu<F: Real>(set: &RoiSet<Rotated>, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        let channels = grad_output.shape()[1];
        let order = route::choose(&Job::backward::<F>(set, &grad_maps, channels), &[]).order();
        pooling::backward::<F>(set, &Lattices::new(set, channels)?, order, grad_output, grad_maps)
    }

    #[cfg(feature = "cuda")]
    fn forward_on_gpu(gpu: &Gpu, plan: &Plan, maps: &[View], boxes: View, output: ViewMut) -> Result<()> {
        cuda::forward(gpu, plan, maps[0], boxes, output)
    }

    #[cfg(feature = "cuda")]
    fn backward_on_gpu(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()> {
        cuda::backward(gpu, plan, grad_output, boxes, { grad_maps }.remove(0))
    }
}
