//! RoIAlign over a feature pyramid.

use super::Separable;
use crate::ops::roi::bins::{BinRule, Sampling};
use crate::ops::roi::pyramid::Pyramid;
use crate::ops::roi::regions::Upright;
use crate::ops::roi::variant::Variant;
use crate::ops::roi::{linear, shape};
use crate::{Error, Result, View, ViewMut};

/// The settings of [`multi_scale_roi_align`].
#[derive(Debug, Clone, PartialEq)]
pub struct MultiScaleRoiAlignOptions {
    spatial_scales: Vec<f64>,
    pub(crate) sampling: Sampling,
    pyramid: Pyramid,
}

impl MultiScaleRoiAlignOptions {
    /// Takes the factor from box coordinates to each map's pixels, largest first. Sampling is adaptive and not aligned,
    /// and a box with a side of 224 belongs on level 4.
    pub fn new(spatial_scales: &[f64]) -> Self {
        let pyramid = Pyramid { canonical_scale: 224.0, canonical_level: 4 };
        Self { spatial_scales: spatial_scales.to_vec(), sampling: Sampling::default(), pyramid }
    }

    /// As [`RoiAlignOptions::sampling_ratio`](crate::RoiAlignOptions::sampling_ratio).
    #[must_use]
    pub fn sampling_ratio(self, ratio: u32) -> Self {
        Self { sampling: Sampling { ratio, ..self.sampling }, ..self }
    }

    /// As [`RoiAlignOptions::aligned`](crate::RoiAlignOptions::aligned).
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { sampling: Sampling { aligned, ..self.sampling }, ..self }
    }

    /// Puts a box whose side is `scale` on `level`, where level `k` has a spatial scale of 2⁻ᵏ.
    #[must_use]
    pub fn canonical(self, scale: f64, level: i32) -> Self {
        Self { pyramid: Pyramid { canonical_scale: scale, canonical_level: level }, ..self }
    }
}

impl Variant for MultiScaleRoiAlignOptions {
    type Region = Upright;
    const MAP_NAMES: [&'static str; 2] = ["features", "grad_features"];

    fn rule(&self) -> BinRule {
        BinRule::Sampled(self.sampling)
    }

    fn scales(&self) -> &[f64] {
        &self.spatial_scales
    }

    fn check_scales(&self, maps: usize) -> Result<()> {
        let (scales, is_positive) = (&self.spatial_scales, |scale: &f64| *scale > 0.0 && scale.is_finite());
        if scales.len() != maps || !scales.iter().all(is_positive) || !scales.is_sorted_by(|a, b| a >= b) {
            let expected = format!("a positive number for each of the {maps} features, largest first");
            return Err(Error::input("spatial_scales", expected, format!("{scales:?}")));
        }
        if !is_positive(&self.pyramid.canonical_scale) {
            return Err(Error::input("canonical_scale", "a positive number", self.pyramid.canonical_scale));
        }
        Ok(())
    }

    fn pyramid(&self) -> Option<Pyramid> {
        Some(self.pyramid)
    }
}

/// [`roi_align`](crate::roi_align) in which each box reads the map that suits its size.
///
/// `features` are `[N, C, H, W]`, finest first. A box wants level
/// `floor(canonical level + log2(sqrt(area) / canonical scale) + 1e-6)`, and gets the nearest one present.
///
/// ```
/// use boxwood::{MultiScaleRoiAlignOptions, View, ViewMut, multi_scale_roi_align};
///
/// let (fine, coarse) = ([1.0f32; 64 * 64], [2.0f32; 16 * 16]);
/// let boxes = [0.0f32, 8.0, 8.0, 40.0, 40.0, 0.0, 8.0, 8.0, 240.0, 240.0];
/// let mut output = [0.0f32; 2];
/// multi_scale_roi_align(
///     &[View::new(&fine, &[1, 1, 64, 64])?, View::new(&coarse, &[1, 1, 16, 16])?],
///     View::new(&boxes, &[2, 5])?,
///     &MultiScaleRoiAlignOptions::new(&[0.25, 0.0625]).sampling_ratio(2),
///     ViewMut::new(&mut output, &[2, 1, 1, 1])?,
/// )?;
/// assert_eq!(output, [1.0, 2.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn multi_scale_roi_align(
    features: &[View],
    boxes: View,
    options: &MultiScaleRoiAlignOptions,
    output: ViewMut,
) -> Result<()> {
    linear::forward::<Separable, _>(options, features, boxes, output)
}

/// Overwrites `grad_features` with the gradients of [`multi_scale_roi_align`]'s maps, given that of its output.
pub fn multi_scale_roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &MultiScaleRoiAlignOptions,
    grad_features: Vec<ViewMut>,
) -> Result<()> {
    linear::backward::<Separable, _>(options, grad_output, boxes, grad_features)
}

/// The shape of [`multi_scale_roi_align`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// let options = boxwood::MultiScaleRoiAlignOptions::new(&[0.25, 0.125]);
/// let features: [&[usize]; 2] = [&[2, 256, 200, 272], &[2, 256, 100, 136]];
/// assert_eq!(boxwood::multi_scale_roi_align_output_shape(&features, &[100, 5], [7, 7], &options)?, [100, 256, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn multi_scale_roi_align_output_shape(
    features: &[&[usize]],
    boxes: &[usize],
    output_size: [usize; 2],
    options: &MultiScaleRoiAlignOptions,
) -> Result<[usize; 4]> {
    let shape = shape::of_output::<MultiScaleRoiAlignOptions>(features, boxes, output_size)?;
    options.check_scales(features.len())?;
    Ok(shape)
}
