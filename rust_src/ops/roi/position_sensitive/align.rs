//! Position-sensitive RoIAlign.

use crate::ops::roi::plan::aligned_options;
use crate::{Result, View, ViewMut};

aligned_options! {
    /// The settings of [`ps_roi_align`].
    PsRoiAlignOptions, position_sensitive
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
    options.operator().forward(&[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`ps_roi_align`]'s input, given that of its output.
pub fn ps_roi_align_backward(
    grad_output: View,
    boxes: View,
    options: &PsRoiAlignOptions,
    grad_input: ViewMut,
) -> Result<()> {
    options.operator().backward(grad_output, boxes, vec![grad_input])
}
