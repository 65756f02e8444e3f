//! Bindings of the NMS operators.

use pyo3::prelude::*;

use super::dlpack::Tensor;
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
    let keep = lead.host().run(allocate.py(), || match idxs {
        Some(idxs) => crate::batched_nms(boxes, scores, idxs, &options),
        None => crate::nms(boxes, scores, &options),
    })?;

    let result = allocate.call1((keep.len(),))?;
    let mut indices = Tensor::borrow("result", &result)?;
    let indices = indices.view_mut()?.into_slice::<i64>().filter(|indices| indices.len() == keep.len());
    let indices = indices.ok_or_else(|| Error::input("allocate", "a dense int64 vector", "something else"))?;
    indices.iter_mut().zip(keep).for_each(|(index, kept)| *index = kept as i64);
    Ok(result)
}
