//! The overlap of rotated boxes.

mod cpu;
mod few;

use super::{Pairing, Plan};
use crate::OverlapMetric::{Iof, Ios, Iou, ProbIou};
use crate::device::return_on_gpu;
use crate::real::with_real;
use crate::{OverlapMetric, Result, View, ViewMut};

pub(crate) const METRICS: &[OverlapMetric] = &[Iou, Ios, Iof, ProbIou];

/// The settings of [`box_iou_rotated`]. The default gives the IoU of every pair.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_setters::Setters)]
pub struct BoxIouRotatedOptions {
    /// Whether to compare only the boxes of the same row.
    aligned: bool,
    /// [`OverlapMetric::Iou`], [`OverlapMetric::Ios`], [`OverlapMetric::Iof`] or [`OverlapMetric::ProbIou`].
    ///
    /// ```
    /// use boxwood::{BoxIouRotatedOptions, OverlapMetric, View, ViewMut, box_iou_rotated};
    ///
    /// let (small, large) = ([0.0f32, 0.0, 2.0, 2.0, 30.0], [0.0f32, 0.0, 9.0, 9.0, 0.0]);
    /// let (mut overlap, options) = ([0.0f32], BoxIouRotatedOptions::default().metric(OverlapMetric::Ios));
    /// let output = ViewMut::new(&mut overlap, &[1, 1])?;
    /// box_iou_rotated(View::new(&small, &[1, 5])?, View::new(&large, &[1, 5])?, &options, output)?;
    /// assert_eq!(overlap, [1.0]);
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    metric: OverlapMetric,
}

impl BoxIouRotatedOptions {
    fn pairing(self) -> Result<Pairing> {
        self.metric.expect_among(METRICS)?;
        Ok(Pairing { numbers: 5, aligned: self.aligned, metric: self.metric })
    }
}

fn has_few_partners(Plan { boxes: [first, second], aligned, .. }: Plan) -> bool {
    aligned || (1..=few::MOST_PAIRS).contains(&(first.shape()[1] * second.shape()[1]))
}

/// The overlap of each of `boxes1` with each of `boxes2`.
///
/// They are `[N, 5]` and `[M, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen). `output` is `[N, M]`, or
/// `[N]` if aligned. All three may have a batch axis in front. A box that is not finite, or has a side of 0 or less,
/// gives 0.
///
/// ```
/// use boxwood::{BoxIouRotatedOptions, View, ViewMut, box_iou_rotated};
///
/// let (bar, others) = ([0.0f32, 0.0, 6.0, 2.0, 0.0], [0.0f32, 0.0, 2.0, 6.0, 90.0, 0.0, 0.0, 6.0, 2.0, 90.0]);
/// let mut iou = [0.0f32; 2];
/// let options = BoxIouRotatedOptions::default();
/// box_iou_rotated(View::new(&bar, &[1, 5])?, View::new(&others, &[2, 5])?, &options, ViewMut::new(&mut iou, &[1, 2])?)?;
/// assert_eq!(iou, [1.0, 0.2]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn box_iou_rotated(boxes1: View, boxes2: View, options: &BoxIouRotatedOptions, output: ViewMut) -> Result<()> {
    options.pairing()?.forward([boxes1, boxes2], output, |plan, output| {
        let gpu = plan.gpu;
        return_on_gpu!(gpu => super::cuda::forward(gpu, plan, None, output));
        if has_few_partners(plan) {
            return few::forward(plan, output);
        }
        with_real!([output.dtype()], F => cpu::pairwise::<F>(plan, output))
    })
}

/// Overwrites the wanted `gradients` of [`box_iou_rotated`]'s `boxes1` and `boxes2`, given that of its output.
///
/// Where two edges coincide, the derivative is the mean of those from either side.
pub fn box_iou_rotated_backward(
    grad_output: View,
    boxes1: View,
    boxes2: View,
    options: &BoxIouRotatedOptions,
    gradients: [Option<ViewMut>; 2],
) -> Result<()> {
    options.pairing()?.backward(grad_output, [boxes1, boxes2], gradients, |plan, grad, target| {
        let gpu = plan.gpu;
        return_on_gpu!(gpu => super::cuda::backward(gpu, plan, None, grad, target));
        if has_few_partners(plan) {
            few::backward(plan, grad, target)
        } else {
            cpu::pairwise_gradient(plan, grad, target)
        }
    })
}

/// The shape of [`box_iou_rotated`]'s output for boxes of these shapes.
///
/// ```
/// let options = boxwood::BoxIouRotatedOptions::default();
/// assert_eq!(boxwood::box_iou_rotated_output_shape(&[30, 5], &[20, 5], &options)?, [30, 20]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn box_iou_rotated_output_shape(
    boxes1: &[usize],
    boxes2: &[usize],
    options: &BoxIouRotatedOptions,
) -> Result<Vec<usize>> {
    options.pairing()?.output_shape(boxes1, boxes2)
}
