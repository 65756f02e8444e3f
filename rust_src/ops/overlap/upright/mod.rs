//! The overlap of upright boxes.

mod cpu;
mod table;

use super::Pairing;
use crate::OverlapMetric::{Ciou, Diou, Giou, Iof, Ios, Iou};
use crate::device::return_on_gpu;
use crate::real::with_real;
use crate::{BoxFormat, OverlapMetric, Result, View, ViewMut};

pub(crate) const METRICS: &[OverlapMetric] = &[Iou, Ios, Iof, Giou, Diou, Ciou];

/// The settings of [`box_iou`]. The default gives the IoU of every pair of boxes that are given by their corners.
#[derive(Debug, Clone, Copy, Default, PartialEq, derive_setters::Setters)]
pub struct BoxIouOptions {
    /// What the four numbers of a box are, in both sets.
    format: BoxFormat,
    /// Whether to compare only the boxes of the same row.
    aligned: bool,
    /// Any but [`OverlapMetric::ProbIou`].
    metric: OverlapMetric,
}

impl BoxIouOptions {
    fn pairing(self) -> Result<Pairing> {
        self.metric.expect_among(METRICS)?;
        Ok(Pairing { numbers: 4, aligned: self.aligned, metric: self.metric })
    }
}

/// The overlap of each of `boxes1` with each of `boxes2`.
///
/// They are `[N, 4]` and `[M, 4]`. `output` is `[N, M]`, or `[N]` if aligned. All three may have a batch axis in front.
/// A ratio whose divisor is 0, such as the IoU of two boxes with no area, is 0.
///
/// ```
/// use boxwood::{BoxIouOptions, OverlapMetric, View, ViewMut, box_iou};
///
/// let (square, others) = ([0.0f32, 0.0, 2.0, 2.0], [0.0f32, 0.0, 1.0, 2.0, 6.0, 0.0, 8.0, 2.0]);
/// let mut overlap = [0.0f32; 2];
/// let options = BoxIouOptions::default().metric(OverlapMetric::Giou);
/// box_iou(View::new(&square, &[1, 4])?, View::new(&others, &[2, 4])?, &options, ViewMut::new(&mut overlap, &[1, 2])?)?;
/// assert_eq!(overlap, [0.5, -0.5]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn box_iou(boxes1: View, boxes2: View, options: &BoxIouOptions, output: ViewMut) -> Result<()> {
    options.pairing()?.forward([boxes1, boxes2], output, |plan, output| {
        let gpu = plan.gpu;
        return_on_gpu!(gpu => super::cuda::forward(gpu, plan, Some(options.format), output));
        with_real!(table::dtypes(plan.boxes, output.dtype())?, F => cpu::forward::<F>(plan, options.format, output))
    })
}

/// Overwrites the wanted `gradients` of [`box_iou`]'s `boxes1` and `boxes2`, given that of its output.
///
/// Where two boxes have the same left, top, right or bottom, the derivative is the mean of those from either side. The
/// weight of [`OverlapMetric::Ciou`]'s penalty counts as a constant.
///
/// ```
/// use boxwood::{BoxIouOptions, View, ViewMut, box_iou_backward};
///
/// let (inner, outer) = ([1.0f32, 1.0, 3.0, 3.0], [0.0f32, 0.0, 4.0, 4.0]);
/// let (mut gradient, options) = ([0.0f32; 4], BoxIouOptions::default().aligned(true));
/// let (boxes1, boxes2) = (View::new(&inner, &[1, 4])?, View::new(&outer, &[1, 4])?);
/// let wanted = [Some(ViewMut::new(&mut gradient, &[1, 4])?), None];
/// box_iou_backward(View::new(&[1.0f32], &[1])?, boxes1, boxes2, &options, wanted)?;
/// assert_eq!(gradient, [-0.125, -0.125, 0.125, 0.125]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn box_iou_backward(
    grad_output: View,
    boxes1: View,
    boxes2: View,
    options: &BoxIouOptions,
    gradients: [Option<ViewMut>; 2],
) -> Result<()> {
    options.pairing()?.backward(grad_output, [boxes1, boxes2], gradients, |plan, grad, target| {
        let gpu = plan.gpu;
        return_on_gpu!(gpu => super::cuda::backward(gpu, plan, Some(options.format), grad, target));
        with_real!(table::dtypes(plan.boxes, grad.dtype())?, F => cpu::backward::<F>(plan, options.format, grad, target))
    })
}

/// The shape of [`box_iou`]'s output for boxes of these shapes.
///
/// ```
/// let options = boxwood::BoxIouOptions::default();
/// assert_eq!(boxwood::box_iou_output_shape(&[8, 30, 4], &[8, 20, 4], &options)?, [8, 30, 20]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn box_iou_output_shape(boxes1: &[usize], boxes2: &[usize], options: &BoxIouOptions) -> Result<Vec<usize>> {
    options.pairing()?.output_shape(boxes1, boxes2)
}
