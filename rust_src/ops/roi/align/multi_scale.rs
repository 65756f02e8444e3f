//! RoIAlign over a feature pyramid.

use crate::ops::roi::bins::{BinRule, Sampling};
use crate::ops::roi::plan::Operator;
use crate::ops::roi::pyramid::Pyramid;
use crate::{Result, View, ViewMut};

/// The settings of [`multi_scale_roi_align`].
#[derive(Debug, Clone, PartialEq)]
pub struct MultiScaleRoiAlignOptions {
    spatial_scales: Vec<f64>,
    sampling: Sampling,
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

    fn operator(&self) -> Operator<'_> {
        let (rule, scales) = (BinRule::Sampled(self.sampling), &self.spatial_scales);
        Operator { rule, scales, position_sensitive: false, rotated: false, pyramid: Some(self.pyramid) }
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
    options.operator().forward(features, boxes, output)
}

/// Overwrites `grad_features` with the gradients of [`multi_scale_roi_align`]'s maps, given that of its output.
pub fn multi_scale_roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &MultiScaleRoiAlignOptions,
    grad_features: Vec<ViewMut>,
) -> Result<()> {
    options.operator().backward(grad_output, boxes, grad_features)
}
