//! Bindings of the operators on masks.

use pyo3::prelude::*;

use super::indices;
use super::tensor::Tensor;
use crate::binding::kept::Kept;
use crate::binding::settings;
use crate::ops::masks::bits;
use crate::tensor::Layout;

#[pyfunction]
pub(super) fn masks_to_boxes(
    masks: &Bound<PyAny>,
    settings: (Option<f64>, bool),
    output: &Bound<PyAny>,
) -> PyResult<()> {
    let (masks, mut result) = (Tensor::borrow("masks", masks)?, Tensor::borrow("output", output)?);
    let (caller, masks, result) = (masks.caller(), masks.view(), result.view_mut()?);
    caller.run(output.py(), || bits::boxes::run(masks, settings::inside(settings), result))
}

#[pyfunction]
pub(super) fn masks_to_boxes_shape(masks: Vec<usize>) -> PyResult<[usize; 2]> {
    Ok(crate::masks_to_boxes_output_shape(&masks)?)
}

#[pyfunction]
pub(super) fn mask_iou(
    masks: [Bound<PyAny>; 2],
    settings: (String, Option<f64>, bool),
    output: &Bound<PyAny>,
) -> PyResult<()> {
    let options = settings::mask_iou(settings)?;
    let first = Tensor::borrow("masks1", &masks[0])?;
    // Borrowing may copy, and two copies would be packed twice.
    let second = Tensor::borrow_optional("masks2", Some(&masks[1]).filter(|second| !second.is(&masks[0])))?;
    let second = second.as_ref().unwrap_or(&first);
    let mut result = Tensor::borrow("output", output)?;
    let (caller, first, second, result) = (first.caller(), first.view(), second.view(), result.view_mut()?);
    caller.run(output.py(), || crate::mask_iou(first, second, &options, result))
}

#[pyfunction]
pub(super) fn mask_iou_shape(masks1: Vec<usize>, masks2: Vec<usize>, metric: String) -> PyResult<[usize; 2]> {
    settings::mask_iou((metric, None, false))?;
    Ok(crate::mask_iou_output_shape(&masks1, &masks2)?)
}

/// Returns `allocate(count)`, filled with the kept indices.
#[pyfunction]
pub(super) fn mask_nms<'py>(
    masks: &Bound<PyAny>,
    scores: &Bound<PyAny>,
    idxs: Option<&Bound<PyAny>>,
    settings: (f64, String, Option<f64>, bool),
    allocate: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let options = settings::mask_nms(settings)?;
    let (masks, scores) = (Tensor::borrow("masks", masks)?, Tensor::borrow("scores", scores)?);
    let (py, caller, idxs) = (allocate.py(), masks.caller(), Tensor::borrow_optional("idxs", idxs)?);
    let (masks, scores, idxs) = (masks.view(), scores.view(), idxs.as_ref().map(Tensor::view));
    indices::vector(allocate, &caller.run(py, || Kept::of_masks(masks, scores, idxs, &options))?)
}

#[pyfunction]
pub(super) fn check_mask_nms_shapes(masks: Vec<usize>, scores: Vec<usize>, idxs: Option<Vec<usize>>) -> PyResult<()> {
    let (masks, scores) = (Layout::of_shape("masks", &masks)?, Layout::of_shape("scores", &scores)?);
    let idxs = idxs.map(|idxs| Layout::of_shape("idxs", &idxs)).transpose()?;
    Ok(bits::nms::check_shapes(&masks, &scores, idxs.as_ref())?)
}
