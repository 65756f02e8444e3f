//! Bindings of the NMS operators.

use pyo3::prelude::*;

use super::dlpack::Tensor;
use crate::dtype::DType;
use crate::ops::nms as operator;
use crate::{Error, NmsOptions};

/// Returns `allocate(count)`, filled with the kept indices.
#[pyfunction]
pub(super) fn nms<'py>(
    boxes: &Bound<'py, PyAny>,
    scores: &Bound<'py, PyAny>,
    idxs: Option<&Bound<'py, PyAny>>,
    iou_threshold: f64,
    score_threshold: Option<f64>,
    max_output: Option<i64>,
    allocate: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (lead, scores) = (Tensor::borrow("boxes", boxes)?, Tensor::borrow("scores", scores)?);
    let idxs = Tensor::borrow_optional("idxs", idxs)?;
    let (boxes, scores, idxs) = (lead.view(), scores.view(), idxs.as_ref().map(Tensor::view));
    let max_output = max_output
        .map(|most| usize::try_from(most).map_err(|_| Error::input("max_output", "0 or more", most)))
        .transpose()?;
    let options = NmsOptions { iou_threshold, score_threshold, max_output };
    let (py, host) = (allocate.py(), lead.host());
    let allocate = |len: usize| -> PyResult<_> {
        let result = allocate.call1((len,))?;
        let indices = Tensor::borrow("result", &result)?;
        let layout = *indices.view().layout();
        if layout.dtype != DType::I64 || layout.shape() != [len] || !layout.is_row_major() {
            return Err(Error::input("allocate", "a dense int64 vector", "something else").into());
        }
        Ok((result, indices))
    };

    if let Some(gpu) = boxes.gpu() {
        let (plan, _) = operator::prepare(boxes, scores, idxs, &options)?;
        let kept = host.run(py, || operator::cuda::run(gpu, &plan, boxes, scores, idxs))?;
        let (result, mut indices) = allocate(kept.len)?;
        kept.copy_to(indices.view_mut()?)?;
        return Ok(result);
    }
    let keep = host.run(py, || operator::run(boxes, scores, idxs, &options))?;
    let (result, mut indices) = allocate(keep.len())?;
    let indices = indices
        .view_mut()?
        .into_slice::<i64>()
        .ok_or_else(|| Error::input("allocate", "a vector on the CPU", "one on a GPU"))?;
    indices.iter_mut().zip(keep).for_each(|(index, kept)| *index = kept as i64);
    Ok(result)
}
