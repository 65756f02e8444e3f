//! RoIAlign.

pub(super) mod cpu;
pub(crate) mod multi_scale;

use super::plan::Operator;
use crate::ops::roi::bins::{BinRule, Sampling};
use crate::{Result, View, ViewMut};

/// The settings of [`roi_align`]. The default is a scale of 1, adaptive sampling and no alignment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoiAlignOptions {
    spatial_scale: f64,
    sampling_ratio: u32,
    aligned: bool,
}

impl Default for RoiAlignOptions {
    fn default() -> Self {
        Self { spatial_scale: 1.0, sampling_ratio: 0, aligned: false }
    }
}

impl RoiAlignOptions {
    /// The factor from box coordinates to the map's pixels.
    #[must_use]
    pub fn spatial_scale(self, spatial_scale: f64) -> Self {
        Self { spatial_scale, ..self }
    }

    /// Samples per bin along each axis, at most 65,536. With 0, a bin takes as many as it is pixels wide, rounded up.
    #[must_use]
    pub fn sampling_ratio(self, sampling_ratio: u32) -> Self {
        Self { sampling_ratio, ..self }
    }

    /// Whether pixel centres lie at half-integers, as in detectron2. If not, each side of a RoI is at least one pixel.
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { aligned, ..self }
    }

    pub(super) fn operator(&self) -> Operator<'_> {
        let sampling = Sampling { ratio: self.sampling_ratio, aligned: self.aligned };
        Operator::new(BinRule::Sampled(sampling), &self.spatial_scale)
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
    options.operator().forward(&[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`roi_align`]'s input, given that of its output.
pub fn roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &RoiAlignOptions,
    grad_input: ViewMut,
) -> Result<()> {
    options.operator().backward(grad_output, boxes, vec![grad_input])
}
