//! The overlap of boxes, as front ends see it.

use super::rotated::{self, BoxIouRotatedOptions};
use super::upright::{self, BoxIouOptions};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::dtype::DType;
use crate::{OverlapMetric, Result, View, ViewMut};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new("box_iou(Tensor boxes1, Tensor boxes2, str fmt, bool aligned, str metric) -> Tensor", |call| {
            UPRIGHT.forward(call)
        }),
        Operator::new(
            "box_iou_backward(Tensor grad_output, Tensor boxes1, Tensor boxes2, str fmt, bool aligned, str metric, \
             bool[2] wanted) -> Tensor[]",
            |call| UPRIGHT.backward(call),
        ),
        Operator::new(
            "box_iou_rotated(Tensor boxes1, Tensor boxes2, bool aligned, str metric='iou') -> Tensor",
            |call| ROTATED.forward(call),
        ),
        Operator::new(
            "box_iou_rotated_backward(Tensor grad_output, Tensor boxes1, Tensor boxes2, bool aligned, bool[2] wanted, \
             str metric='iou') -> Tensor[]",
            |call| ROTATED.backward(call),
        ),
    ]
}

pub(crate) const UPRIGHT: Overlap<BoxIouOptions> = Overlap {
    options: |call| {
        let metric = OverlapMetric::parse_among(call.get("metric")?, upright::METRICS)?;
        Ok(BoxIouOptions::default().format(call.text("fmt")?.parse()?).aligned(call.get("aligned")?).metric(metric))
    },
    output_shape: upright::box_iou_output_shape,
    run: upright::box_iou,
    run_backward: upright::box_iou_backward,
};

pub(crate) const ROTATED: Overlap<BoxIouRotatedOptions> = Overlap {
    options: |call| {
        let metric = OverlapMetric::parse_among(call.get("metric")?, rotated::METRICS)?;
        Ok(BoxIouRotatedOptions::default().aligned(call.get("aligned")?).metric(metric))
    },
    output_shape: rotated::box_iou_rotated_output_shape,
    run: rotated::box_iou_rotated,
    run_backward: rotated::box_iou_rotated_backward,
};

type OutputShape<Options> = fn(&[usize], &[usize], &Options) -> Result<Vec<usize>>;
type Backward<Options> = fn(View, View, View, &Options, [Option<ViewMut>; 2]) -> Result<()>;

pub(crate) struct Overlap<Options> {
    options: fn(Arguments) -> Result<Options>,
    output_shape: OutputShape<Options>,
    run: fn(View, View, &Options, ViewMut) -> Result<()>,
    run_backward: Backward<Options>,
}

impl<Options: Send + 'static> Overlap<Options> {
    pub fn job<'a>(self, first: View<'a>, second: View<'a>, options: Options) -> Result<Job<'a>> {
        // The dtype that torch would promote the two to.
        let dtype = match (first.dtype().or_float32(), second.dtype().or_float32()) {
            (first, second) if first == second => first,
            (DType::F64, _) | (_, DType::F64) => DType::F64,
            _ => DType::F32,
        };
        let output = Output::new(&(self.output_shape)(first.shape(), second.shape(), &options)?, dtype);
        Ok(Job::new([output], move |[output]| (self.run)(first, second, &options, output)))
    }

    fn forward(self, call: Arguments) -> Result<Job> {
        let options = (self.options)(call)?;
        self.job(call.get("boxes1")?, call.get("boxes2")?, options)
    }

    fn backward(self, call: Arguments) -> Result<Job> {
        let (grad, first, second) = (call.view("grad_output")?, call.view("boxes1")?, call.view("boxes2")?);
        let options = (self.options)(call)?;
        grad.layout().expect_shape("grad_output", &(self.output_shape)(first.shape(), second.shape(), &options)?)?;
        Job::of_gradients([Some(first), Some(second)], call.get("wanted")?, move |gradients| {
            (self.run_backward)(grad, first, second, &options, gradients)
        })
    }
}
