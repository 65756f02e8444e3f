//! Assignment, as front ends see it.

use super::{AssignTaskAlignedInputs, AssignTaskAlignedOptions, METRICS, Plan, assign_task_aligned};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::dtype::DType;
use crate::{Error, OverlapMetric, Result};

pub(crate) fn operators() -> Vec<Operator> {
    vec![Operator::new(
        "assign_task_aligned(Tensor scores, Tensor boxes, Tensor points, Tensor truth, Tensor labels, Tensor? regions, \
         Tensor? pairs, Tensor? overlaps, int top_k, float alpha, float beta, str metric, int? final_k, float eps, \
         bool positive_only) -> (Tensor, Tensor)",
        |call| job(inputs(call)?, options(call)?),
    )]
}

fn inputs(call: Arguments) -> Result<AssignTaskAlignedInputs> {
    Ok(AssignTaskAlignedInputs {
        scores: call.get("scores")?,
        boxes: call.get("boxes")?,
        points: call.get("points")?,
        truth: call.get("truth")?,
        labels: call.get("labels")?,
        regions: call.get("regions")?,
        pairs: match (call.get("pairs")?, call.get("overlaps")?) {
            (Some(pairs), Some(overlaps)) => Some([pairs, overlaps]),
            (Some(_), None) => return Err(Error::input("overlaps", "a tensor, to go with pairs", "none")),
            (None, Some(_)) => return Err(Error::input("pairs", "a tensor, to go with overlaps", "none")),
            (None, None) => None,
        },
    })
}

fn options(call: Arguments) -> Result<AssignTaskAlignedOptions> {
    Ok(AssignTaskAlignedOptions {
        top_k: call.get("top_k")?,
        alpha: call.get("alpha")?,
        beta: call.get("beta")?,
        metric: OverlapMetric::parse_among(call.get("metric")?, METRICS)?,
        final_k: call.get("final_k")?,
        eps: call.get("eps")?,
        positive_only: call.get("positive_only")?,
    })
}

pub(crate) fn job(inputs: AssignTaskAlignedInputs, options: AssignTaskAlignedOptions) -> Result<Job> {
    let Plan { images, points, .. } = Plan::new(&inputs, &options)?;
    let outputs = [DType::I64, inputs.precision()].map(|dtype| Output::new(&[images, points], dtype));
    Ok(Job::new(outputs, move |outputs| assign_task_aligned(inputs, &options, outputs)))
}
