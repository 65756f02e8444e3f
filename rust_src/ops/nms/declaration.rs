//! NMS and its relatives, as front ends see them.

use super::merge::{MergeBoxesOptions, merge_boxes};
use super::multiclass::{Detections, MulticlassNmsOptions, multiclass_nms, multiclass_nms_output_shape};
use super::soft::{self, SoftNmsOptions};
use super::{Kind, NmsOptions, check_shapes, cpu, prepare};
use crate::declaration::job::{write_floats, write_indices};
use crate::declaration::{Arguments, Job, Operator, Output, Search};
use crate::device::return_on_gpu;
use crate::dtype::DType;
use crate::{Error, OverlapMetric, Result, View};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::selection(
            "nms(Tensor boxes, Tensor scores, float iou_threshold, float? score_threshold, SymInt? max_output, \
             str metric='iou') -> Tensor",
            |call| suppress(call, Kind::Upright, None, true),
        ),
        Operator::selection(
            "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, float? score_threshold, \
             SymInt? max_output, str metric='iou') -> Tensor",
            |call| suppress(call, Kind::Upright, Some(call.get("idxs")?), true),
        ),
        Operator::selection(
            "nms_rotated(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, float? score_threshold, \
             SymInt? max_output, str metric='iou', bool greedy=True) -> Tensor",
            |call| suppress(call, Kind::Rotated, call.get("idxs")?, call.get("greedy")?),
        ),
        Operator::new(
            "multiclass_nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, \
             float? score_threshold, bool class_agnostic, str fmt='xyxy', bool best_class=False) \
             -> (Tensor, Tensor, Tensor)",
            |call| multiclass(call.get("boxes")?, call.get("scores")?, padded_length(call)?, by_class(call)?),
        ),
        Operator::selection(
            "soft_nms(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, float sigma, \
             float score_threshold, str method) -> (Tensor, Tensor)",
            decay,
        )
        .without_cuda_kernel(),
        Operator::selection(
            "merge_boxes(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, str metric, str method) \
             -> (Tensor, Tensor, Tensor, Tensor)",
            merge,
        )
        .without_cuda_kernel(),
    ]
}

/// The boxes and the scores, if their shapes agree with each other and with `idxs`.
fn candidates<'a>(call: Arguments<'a>, kind: Kind, idxs: Option<View>) -> Result<[View<'a>; 2]> {
    let (boxes, scores) = (call.view("boxes")?, call.view("scores")?);
    check_shapes(kind, boxes.layout(), scores.layout(), idxs.as_ref().map(View::layout))?;
    Ok([boxes, scores])
}

fn suppress<'a>(call: Arguments<'a>, kind: Kind, idxs: Option<View<'a>>, greedy: bool) -> Result<Search<'a>> {
    let options = NmsOptions {
        iou_threshold: call.get("iou_threshold")?,
        score_threshold: call.get("score_threshold")?,
        max_output: call.get("max_output")?,
        metric: OverlapMetric::parse_among(call.get("metric")?, kind.metrics())?,
        greedy,
    };
    let [boxes, scores] = candidates(call, kind, idxs)?;
    Ok(Box::new(move |_| {
        let (plan, gpu) = prepare(kind, boxes, scores, idxs, &options)?;
        return_on_gpu!(gpu => Ok(Job::of_gpu_indices(super::cuda::run(gpu, &plan, kind, boxes, scores, idxs)?)));
        Ok(Job::of_indices(cpu::run(&plan, kind, boxes, scores, idxs)?))
    }))
}

fn padded_length(call: Arguments) -> Result<usize> {
    let most: i64 = call.get("max_output")?;
    let fits = (0..=i32::MAX.into()).contains(&most);
    if fits { Ok(most as usize) } else { Err(Error::input("max_output", "a number from 0 to 2^31 - 1", most)) }
}

fn by_class(call: Arguments) -> Result<MulticlassNmsOptions> {
    Ok(MulticlassNmsOptions {
        nms: NmsOptions {
            score_threshold: call.get("score_threshold")?,
            ..NmsOptions::new(call.get("iou_threshold")?)
        },
        class_agnostic: call.get("class_agnostic")?,
        format: call.text("fmt")?.parse()?,
        best_class: call.get("best_class")?,
    })
}

pub(crate) fn multiclass<'a>(
    boxes: View<'a>,
    scores: View<'a>,
    max_output: usize,
    options: MulticlassNmsOptions,
) -> Result<Job<'a>> {
    let shape = multiclass_nms_output_shape(boxes.shape(), scores.shape(), max_output)?;
    let (table, counts) = (Output::new(&shape, DType::I64), Output::new(&shape[..1], DType::I64));
    Ok(Job::new([table, table, counts], move |[indices, labels, counts]| {
        multiclass_nms(boxes, scores, &options, Detections { indices, labels, counts })
    }))
}

fn decay(call: Arguments) -> Result<Search> {
    let options = match call.get("method")? {
        "linear" => SoftNmsOptions::linear(call.get("iou_threshold")?),
        "gaussian" => SoftNmsOptions::gaussian(call.get("sigma")?),
        other => return Err(Error::input("method", r#""linear" or "gaussian""#, format!("{other:?}"))),
    };
    let (options, idxs) = (options.score_threshold(call.get("score_threshold")?), call.get("idxs")?);
    let [boxes, scores] = candidates(call, Kind::Upright, idxs)?;
    Ok(Box::new(move |goes_on| {
        // A caller that stops it has no use for the result.
        let picks = soft::run_while(boxes, scores, idxs, &options, goes_on)?.unwrap_or_default();
        let indices = Output::new(&[picks.len()], DType::I64);
        Ok(Job::new([indices, indices.with_dtype(scores.dtype())], move |[indices, decayed]| {
            write_indices(picks.iter().map(|pick| pick.0), indices)?;
            write_floats(picks.iter().map(|pick| pick.1), decayed)
        }))
    }))
}

fn merge(call: Arguments) -> Result<Search> {
    let options = MergeBoxesOptions::new(call.get("iou_threshold")?)
        .metric(OverlapMetric::parse_among(call.get("metric")?, Kind::Upright.metrics())?)
        .method(call.text("method")?.parse()?);
    let idxs = call.get("idxs")?;
    let [boxes, scores] = candidates(call, Kind::Upright, idxs)?;
    Ok(Box::new(move |_| {
        let merged = merge_boxes(boxes, scores, idxs, &options)?;
        let outputs = [
            Output::new(&[merged.keep.len(), 4], boxes.dtype().or_float32()),
            Output::new(&[merged.keep.len()], scores.dtype().or_float32()),
            Output::new(&[merged.keep.len()], DType::I64),
            Output::new(&[merged.groups.len()], DType::I64),
        ];
        Ok(Job::new(outputs, move |[boxes, scores, keep, groups]| {
            write_floats(merged.boxes.as_flattened().iter().copied(), boxes)?;
            write_floats(merged.scores.into_iter(), scores)?;
            write_indices(merged.keep, keep)?;
            write_indices(merged.groups, groups)
        }))
    }))
}
