//! RoIAlign of rotated boxes.

pub(super) mod cpu;
#[cfg(feature = "cuda")]
pub(super) mod cuda;
mod lattice;
mod samples;

use super::plan::aligned_options;
use crate::{Result, View, ViewMut};

aligned_options! {
    /// The settings of [`roi_align_rotated`]. Its sampling ratio is at most 256.
    RoiAlignRotatedOptions, rotated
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
    options.operator().forward(&[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`roi_align_rotated`]'s input, given that of its output.
pub fn roi_align_rotated_backward(
    grad_output: View,
    boxes: View,
    options: &RoiAlignRotatedOptions,
    grad_input: ViewMut,
) -> Result<()> {
    options.operator().backward(grad_output, boxes, vec![grad_input])
}
