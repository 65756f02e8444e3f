//! Position-sensitive RoIAlign.

use super::PositionSensitive;
use crate::ops::roi::align::aligned_options;
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::regions::Upright;
use crate::ops::roi::variant::Variant;
use crate::ops::roi::{linear, shape};
use crate::{Result, View, ViewMut};

aligned_options! {
    /// The settings of [`ps_roi_align`].
    PsRoiAlignOptions
}

impl Variant for PsRoiAlignOptions {
    type Region = Upright;

    fn rule(&self) -> BinRule {
        self.0.rule()
    }

    fn scales(&self) -> &[f64] {
        self.0.scales()
    }

    fn parts(bins: [usize; 2]) -> usize {
        super::parts(bins)
    }
}

/// An aligned [`roi_align`](crate::roi_align) in which each bin reads channels of its own.
///
/// `input` is `[N, C * rows * columns, H, W]`, `boxes` is `[K, 5]` and `output` is `[K, C, rows, columns]`. Output
/// `(c, i, j)` reads channel `(c * rows + i) * columns + j`.
///
/// ```
/// use boxwood::{PsRoiAlignOptions, View, ViewMut, ps_roi_align};
///
/// let map = [1.0f32, 2.0, 30.0, 40.0];
/// let mut output = [0.0f32; 2];
/// ps_roi_align(
///     View::new(&map, &[1, 2, 1, 2])?,
///     View::new(&[0.0f32, 0.0, 0.0, 2.0, 1.0], &[1, 5])?,
///     &PsRoiAlignOptions::default(),
///     ViewMut::new(&mut output, &[1, 1, 1, 2])?,
/// )?;
/// assert_eq!(output, [1.0, 40.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ps_roi_align(input: View, boxes: View, options: &PsRoiAlignOptions, output: ViewMut) -> Result<()> {
    linear::forward::<PositionSensitive, _>(options, &[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`ps_roi_align`]'s input, given that of its output.
pub fn ps_roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &PsRoiAlignOptions,
    grad_input: ViewMut,
) -> Result<()> {
    linear::backward::<PositionSensitive, _>(options, grad_output, boxes, vec![grad_input])
}

/// The shape of [`ps_roi_align`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// assert_eq!(boxwood::ps_roi_align_output_shape(&[2, 490, 50, 68], &[100, 5], [7, 7])?, [100, 10, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ps_roi_align_output_shape(input: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    shape::of_output::<PsRoiAlignOptions>(&[input], boxes, output_size)
}
