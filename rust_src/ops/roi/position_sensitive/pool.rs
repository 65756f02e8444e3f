//! Position-sensitive RoI pooling.

use super::PositionSensitive;
use crate::ops::roi::bins::BinRule;
use crate::ops::roi::regions::Upright;
use crate::ops::roi::variant::Variant;
use crate::ops::roi::{linear, shape};
use crate::{Result, RoiPoolOptions, View, ViewMut};

/// The settings of max pooling, for means.
struct Means(RoiPoolOptions);

impl Variant for Means {
    type Region = Upright;

    fn rule(&self) -> BinRule {
        BinRule::Mean
    }

    fn scales(&self) -> &[f64] {
        self.0.scales()
    }

    fn parts(bins: [usize; 2]) -> usize {
        super::parts(bins)
    }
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
    linear::forward::<PositionSensitive, _>(&Means(*options), &[input], boxes, output)
}

/// Overwrites `grad_input` with the gradient of [`ps_roi_pool`]'s input, given that of its output.
pub fn ps_roi_pool_backward(
    grad_output: View,
    boxes: View,
    options: &RoiPoolOptions,
    grad_input: ViewMut,
) -> Result<()> {
    linear::backward::<PositionSensitive, _>(&Means(*options), grad_output, boxes, vec![grad_input])
}

/// The shape of [`ps_roi_pool`]'s output for arguments of these shapes, and `output_size` bins down and across.
///
/// ```
/// assert_eq!(boxwood::ps_roi_pool_output_shape(&[2, 490, 50, 68], &[100, 5], [7, 7])?, [100, 10, 7, 7]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ps_roi_pool_output_shape(input: &[usize], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    shape::of_output::<Means>(&[input], boxes, output_size)
}
