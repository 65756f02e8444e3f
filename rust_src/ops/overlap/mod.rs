//! Intersection over union of rotated boxes.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod few;

use crate::device::{self, return_on_gpu};
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};

/// The settings of [`box_iou_rotated`]. The default compares every pair.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BoxIouRotatedOptions {
    aligned: bool,
}

impl BoxIouRotatedOptions {
    /// Whether to compare only the boxes of the same row.
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { aligned }
    }
}

fn output_shape(first: &Layout, second: &Layout, aligned: bool) -> Result<Vec<usize>> {
    let (batch, rows) = match first.shape() {
        [batch @ .., rows, 5] if batch.len() < 2 => (batch, *rows),
        _ => return Err(first.wrong_shape("boxes1", "[N, 5] or [B, N, 5]")),
    };
    let columns = match second.shape() {
        [same @ .., columns, 5] if same == batch && (*columns == rows || !aligned) => *columns,
        _ if aligned => return Err(second.wrong_shape("boxes2", &format!("{:?}, like boxes1", first.shape()))),
        _ => return Err(second.wrong_shape("boxes2", &format!("[M, 5] after the batch of boxes1, {batch:?}"))),
    };
    Ok([batch, &[rows, columns][..if aligned { 1 } else { 2 }]].concat())
}

/// Checks the boxes, and `result`, which is the output or its gradient. Returns whether there is a batch axis.
fn check(first: &Layout, second: &Layout, aligned: bool, (name, result): (&'static str, &Layout)) -> Result<bool> {
    result.expect_shape(name, &output_shape(first, second, aligned)?)?;
    result.expect_float(name)?;
    Ok(first.shape().len() == 3)
}

fn has_few_partners([first, second]: [View; 2], aligned: bool) -> bool {
    aligned || (1..=few::MOST_PAIRS).contains(&(first.shape()[1] * second.shape()[1]))
}

/// Gives a view a batch axis, unless it `$has_one`.
macro_rules! batched {
    ($view:expr, $has_one:expr) => {{
        let view = $view;
        let rows = view.shape()[0];
        if $has_one { view } else { view.split(0, 1, rows) }
    }};
}

/// The IoU of each of `boxes1` with each of `boxes2`.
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
    let has_batch = check(boxes1.layout(), boxes2.layout(), options.aligned, ("output", output.layout()))?;
    let gpu = device::common([("boxes1", boxes1.gpu()), ("boxes2", boxes2.gpu()), ("output", output.gpu())])?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    let (boxes, output) = ([boxes1, boxes2].map(|boxes| batched!(boxes, has_batch)), batched!(output, has_batch));
    return_on_gpu!(gpu => cuda::forward(gpu, boxes, options.aligned, output));
    if has_few_partners(boxes, options.aligned) {
        return few::forward(boxes, options.aligned, output);
    }
    with_real!([output.dtype()], F => cpu::pairwise::<F>(boxes, output))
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
    let aligned = options.aligned;
    let has_batch = check(boxes1.layout(), boxes2.layout(), aligned, ("grad_output", grad_output.layout()))?;
    for (gradient, boxes) in gradients.iter().zip([boxes1, boxes2]) {
        gradient.as_ref().map_or(Ok(()), |gradient| gradient.layout().expect_gradient_of(boxes.layout()))?;
    }
    let inputs = [("grad_output", grad_output.gpu()), ("boxes1", boxes1.gpu()), ("boxes2", boxes2.gpu())];
    let gpu =
        device::common(inputs.into_iter().chain(gradients.iter().flatten().map(|view| ("gradients", view.gpu()))))?;
    let [first, second, grad] = [boxes1, boxes2, grad_output].map(|view| batched!(view, has_batch));
    // The IoU is symmetric, so the second gradient is the first with the roles swapped.
    let sides = [([first, second], grad), ([second, first], if aligned { grad } else { grad.swap_axes(1, 2) })];
    sides.into_iter().zip(gradients).try_for_each(|((boxes, grad), target)| {
        let Some(target) = target.filter(|target| target.layout().len() > 0) else { return Ok(()) };
        let target = batched!(target, has_batch);
        return_on_gpu!(gpu => cuda::backward(gpu, boxes, aligned, grad, target));
        if has_few_partners(boxes, aligned) {
            return few::backward(boxes, aligned, grad, target);
        }
        cpu::pairwise_gradient(boxes, grad, target)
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
    let (first, second) = (Layout::of_shape("boxes1", boxes1)?, Layout::of_shape("boxes2", boxes2)?);
    Layout::addressable("boxes2", output_shape(&first, &second, options.aligned)?)
}
