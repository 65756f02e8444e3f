//! The overlap of each box of one set with each of another, or with its partner. This file has what upright and rotated
//! boxes share: shapes, batches and checks.

#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod declaration;
pub(crate) mod rotated;
pub(crate) mod upright;

use std::ops::Range;

use crate::device::{self, Gpu};
use crate::tensor::Layout;
use crate::{OverlapMetric, Result, View, ViewMut};

/// Which pairs a call compares, and how.
#[derive(Clone, Copy)]
struct Pairing {
    /// How many numbers a box has.
    numbers: usize,
    aligned: bool,
    metric: OverlapMetric,
}

/// A checked call, as its kernels see it.
#[derive(Clone, Copy)]
struct Plan<'a> {
    /// Each has a batch axis. A gradient is that of the first.
    boxes: [View<'a>; 2],
    aligned: bool,
    metric: OverlapMetric,
    /// Whether the sets are the caller's the other way round, which matters to [`OverlapMetric::Iof`].
    is_swapped: bool,
    gpu: Option<&'a Gpu>,
}

/// Gives a view a batch axis, unless it `$has_one`.
macro_rules! batched {
    ($view:expr, $has_one:expr) => {{
        let view = $view;
        let rows = view.shape()[0];
        if $has_one { view } else { view.split(0, 1, rows) }
    }};
}

impl Pairing {
    fn shape_of(self, first: &Layout, second: &Layout) -> Result<Vec<usize>> {
        let Self { numbers, aligned, .. } = self;
        let (batch, rows) = match first.shape() {
            [batch @ .., rows, last] if batch.len() < 2 && *last == numbers => (batch, *rows),
            _ => return Err(first.wrong_shape("boxes1", &format!("[N, {numbers}] or [B, N, {numbers}]"))),
        };
        let columns = match second.shape() {
            [same @ .., columns, last] if same == batch && *last == numbers && (*columns == rows || !aligned) => {
                *columns
            }
            _ if aligned => {
                return Err(second.wrong_shape("boxes2", &format!("{:?}, like boxes1, to be aligned", first.shape())));
            }
            _ => {
                return Err(
                    second.wrong_shape("boxes2", &format!("[M, {numbers}] after the batch of boxes1, {batch:?}"))
                );
            }
        };
        Ok([batch, &[rows, columns][..if aligned { 1 } else { 2 }]].concat())
    }

    fn output_shape(self, boxes1: &[usize], boxes2: &[usize]) -> Result<Vec<usize>> {
        let (first, second) = (Layout::of_shape("boxes1", boxes1)?, Layout::of_shape("boxes2", boxes2)?);
        Layout::addressable("boxes2", self.shape_of(&first, &second)?)
    }

    /// Checks the boxes, and `result`, which is the output or its gradient. Returns whether there is a batch axis.
    fn check(self, [first, second]: [View; 2], name: &'static str, result: &Layout) -> Result<bool> {
        result.expect_shape(name, &self.shape_of(first.layout(), second.layout())?)?;
        result.expect_float(name)?;
        Ok(first.shape().len() == 3)
    }

    /// Runs `kernel` unless the output is empty. It gets `[B, N]` if aligned, and `[B, N, M]` if not.
    fn forward(
        self,
        boxes: [View; 2],
        output: ViewMut,
        kernel: impl FnOnce(Plan, ViewMut) -> Result<()>,
    ) -> Result<()> {
        let has_batch = self.check(boxes, "output", output.layout())?;
        let gpu = device::common([("boxes1", boxes[0].gpu()), ("boxes2", boxes[1].gpu()), ("output", output.gpu())])?;
        if output.layout().len() == 0 {
            return Ok(());
        }
        let boxes = boxes.map(|boxes| batched!(boxes, has_batch));
        let plan = Plan { boxes, aligned: self.aligned, metric: self.metric, is_swapped: false, gpu };
        kernel(plan, batched!(output, has_batch))
    }

    /// Runs `kernel` on the output's gradient and each of the `gradients` that is wanted and not empty.
    fn backward(
        self,
        grad_output: View,
        boxes: [View; 2],
        gradients: [Option<ViewMut>; 2],
        kernel: impl Fn(Plan, View, ViewMut) -> Result<()>,
    ) -> Result<()> {
        let Self { aligned, metric, .. } = self;
        let has_batch = self.check(boxes, "grad_output", grad_output.layout())?;
        for (gradient, boxes) in gradients.iter().zip(boxes) {
            gradient.as_ref().map_or(Ok(()), |gradient| gradient.layout().expect_gradient_of(boxes.layout()))?;
        }
        let inputs = [("grad_output", grad_output.gpu()), ("boxes1", boxes[0].gpu()), ("boxes2", boxes[1].gpu())];
        let gpu =
            device::common(inputs.into_iter().chain(gradients.iter().flatten().map(|view| ("gradients", view.gpu()))))?;
        let [first, second, grad] = [boxes[0], boxes[1], grad_output].map(|view| batched!(view, has_batch));
        // The second gradient is the first with the roles swapped.
        let swapped_grad = if aligned { grad } else { grad.swap_axes(1, 2) };
        let sides = [([first, second], false, grad), ([second, first], true, swapped_grad)];
        sides.into_iter().zip(gradients).try_for_each(|((boxes, is_swapped, grad), target)| {
            let Some(target) = target.filter(|target| target.layout().len() > 0) else { return Ok(()) };
            kernel(Plan { boxes, aligned, metric, is_swapped, gpu }, grad, batched!(target, has_batch))
        })
    }
}

fn span(nth: usize, step: usize, len: usize) -> Range<usize> {
    nth * step..len.min((nth + 1) * step)
}
