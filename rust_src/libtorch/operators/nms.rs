//! NMS and its relatives.

use super::{float_or_float32, index_vector, kept_vector};
use crate::binding::kept::Kept;
use crate::binding::settings;
use crate::dtype::DType;
use crate::libtorch::kernel::operators;
use crate::libtorch::stack::{Selection, SymInt};
use crate::libtorch::tensor::{Device, Tensor};
use crate::ops::nms::Kind;
use crate::{Detections, Error, Result, View, memory};

fn suppress(
    kind: Kind,
    (boxes, scores, idxs): (Tensor, Tensor, Option<Tensor>),
    (iou_threshold, score_threshold, max_output, metric, greedy): (f64, Option<f64>, Option<SymInt>, String, bool),
) -> Result<Selection<Tensor>> {
    let options = settings::nms(kind, (iou_threshold, score_threshold, max_output.map(|most| most.0), metric, greedy))?;
    let (device, boxes, scores, idxs) = (boxes.device, boxes.view(), scores.view(), idxs.as_ref().map(Tensor::view));
    kept_vector(&Kept::of_boxes(kind, boxes, scores, idxs, &options)?, device)
}

/// For the operators that have no GPU kernel. If the boxes are on the CPU, the others have to be there too.
fn on_cpu(boxes: Tensor, scores: Tensor, idxs: Option<Tensor>) -> Result<(Tensor, Tensor, Option<Tensor>)> {
    if boxes.device == Device::Cpu {
        return Ok((boxes, scores, idxs));
    }
    Ok((boxes.to(Device::Cpu)?, scores.to(Device::Cpu)?, idxs.map(|idxs| idxs.to(Device::Cpu)).transpose()?))
}

operators!(
    fn nms(
        boxes: Tensor,
        scores: Tensor,
        iou_threshold: f64,
        score_threshold: Option<f64>,
        max_output: Option<SymInt>,
        #[default("'iou'")] metric: String,
    ) -> Result<Selection<Tensor>> {
        suppress(Kind::Upright, (boxes, scores, None), (iou_threshold, score_threshold, max_output, metric, true))
    }

    fn batched_nms(
        boxes: Tensor,
        scores: Tensor,
        idxs: Tensor,
        iou_threshold: f64,
        score_threshold: Option<f64>,
        max_output: Option<SymInt>,
        #[default("'iou'")] metric: String,
    ) -> Result<Selection<Tensor>> {
        suppress(Kind::Upright, (boxes, scores, Some(idxs)), (iou_threshold, score_threshold, max_output, metric, true))
    }

    fn nms_rotated(
        boxes: Tensor,
        scores: Tensor,
        idxs: Option<Tensor>,
        iou_threshold: f64,
        score_threshold: Option<f64>,
        max_output: Option<SymInt>,
        #[default("'iou'")] metric: String,
        #[default("True")] greedy: bool,
    ) -> Result<Selection<Tensor>> {
        suppress(Kind::Rotated, (boxes, scores, idxs), (iou_threshold, score_threshold, max_output, metric, greedy))
    }

    fn multiclass_nms(
        boxes: Tensor,
        scores: Tensor,
        iou_threshold: f64,
        max_output: SymInt,
        score_threshold: Option<f64>,
        class_agnostic: bool,
        #[default("'xyxy'")] fmt: String,
        #[default("False")] best_class: bool,
    ) -> Result<[Tensor; 3]> {
        let options = settings::multiclass_nms((iou_threshold, score_threshold, class_agnostic, fmt, best_class))?;
        if !(0..=i32::MAX.into()).contains(&max_output.0) {
            return Err(Error::input("max_output", "a number from 0 to 2^31 - 1", max_output.0));
        }
        let shape = crate::multiclass_nms_output_shape(boxes.shape(), scores.shape(), max_output.0 as usize)?;
        let empty = |shape| Tensor::empty(shape, DType::I64, scores.device);
        let (mut indices, mut labels, mut counts) = (empty(&shape)?, empty(&shape)?, empty(&shape[..1])?);
        let output =
            Detections { indices: indices.view_mut()?, labels: labels.view_mut()?, counts: counts.view_mut()? };
        crate::multiclass_nms(boxes.view(), scores.view(), &options, output)?;
        Ok([indices, labels, counts])
    }

    fn soft_nms(
        boxes: Tensor,
        scores: Tensor,
        idxs: Option<Tensor>,
        iou_threshold: f64,
        sigma: f64,
        score_threshold: f64,
        method: String,
    ) -> Result<Selection<[Tensor; 2]>> {
        let (options, device) = (settings::soft_nms((iou_threshold, sigma, score_threshold, method))?, boxes.device);
        let (boxes, scores, idxs) = on_cpu(boxes, scores, idxs)?;
        let picked = crate::soft_nms(boxes.view(), scores.view(), idxs.as_ref().map(Tensor::view), &options)?;
        let decayed = memory::collect(picked.iter().map(|pick| pick.1))?;
        Ok(Selection([
            index_vector(picked.iter().map(|pick| pick.0), device)?,
            Tensor::of(View::new(&decayed, &[decayed.len()])?, scores.layout.dtype, device)?,
        ]))
    }

    fn merge_boxes(
        boxes: Tensor,
        scores: Tensor,
        idxs: Option<Tensor>,
        iou_threshold: f64,
        metric: String,
        method: String,
    ) -> Result<Selection<[Tensor; 4]>> {
        let (options, device) = (settings::merge_boxes((iou_threshold, metric, method))?, boxes.device);
        let (boxes, scores, idxs) = on_cpu(boxes, scores, idxs)?;
        let merged = crate::merge_boxes(boxes.view(), scores.view(), idxs.as_ref().map(Tensor::view), &options)?;
        let count = merged.keep.len();
        Ok(Selection([
            Tensor::of(View::new(merged.boxes.as_flattened(), &[count, 4])?, float_or_float32(&boxes), device)?,
            Tensor::of(View::new(&merged.scores, &[count])?, float_or_float32(&scores), device)?,
            index_vector(merged.keep.into_iter(), device)?,
            index_vector(merged.groups.into_iter(), device)?,
        ]))
    }
);
