//! Position-sensitive RoI pooling.

use crate::ops::roi::bins::BinRule;
use crate::ops::roi::plan::Operator;
use crate::{Result, RoiPoolOptions, View, ViewMut};

fn operator(options: &RoiPoolOptions) -> Operator<'_> {
    Operator { position_sensitive: true, ..Operator::new(BinRule::Mean, &options.spatial_scale) }
}

/// Cuts each box into bins of whole pixels, and gives each the mean of channels of its own.
///
/// Shapes and channels are as for [`ps_roi_align`](crate::ps_roi_align). Bins never reach the last row or column.
///
/// ```
/// use boxwood::{RoiPoolOptions, View, ViewMut, ps_roi_pool};
///
/// let map = [1.0f32, 3.0, 9.0, 9.0, 9.0, 9.0];
/// let mut mean = [0.0f32];
/// ps_roi_pool(
///     View::new(&map, &[1, 1, 2, 3])?,
///     View::new(&[0.0f32, 0.0, 0.0, 2.0, 1.0], &[1, 5])?,
///     &RoiPoolOptions::default(),
///     ViewMut::new(&mut mean, &[1, 1, 1, 1])?,
/// )?;
/// assert_eq!(mean, [2.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ps_roi_pool(input: View, boxes: View, options: &RoiPoolOptions, output: ViewMut) -> Result<()> {
    operator(options).forward(&[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`ps_roi_pool`]'s input, given that of its output.
pub fn ps_roi_pool_backward(
    grad_output: View,
    boxes: View,
    options: &RoiPoolOptions,
    grad_input: ViewMut,
) -> Result<()> {
    operator(options).backward(grad_output, boxes, vec![grad_input])
}
