//! Bindings of pasting.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::binding::settings;

/// Fills `output`. The last setting says whether that holds only zeros already.
#[pyfunction]
pub(super) fn paste_masks(
    masks: &Bound<PyAny>,
    boxes: &Bound<PyAny>,
    clip: Option<&Bound<PyAny>>,
    settings: (Option<f64>, String, bool),
    output: &Bound<PyAny>,
) -> PyResult<()> {
    let (threshold, padding, is_zeroed) = settings;
    let options = settings::paste_masks((threshold, padding))?.output_is_zeroed(is_zeroed);
    let (masks, boxes) = (Tensor::borrow("masks", masks)?, Tensor::borrow("boxes", boxes)?);
    let (clip, mut result) = (Tensor::borrow_optional("clip", clip)?, Tensor::borrow("output", output)?);
    let (caller, clip, result) = (masks.caller(), clip.as_ref().map(Tensor::view), result.view_mut()?);
    let (masks, boxes) = (masks.view(), boxes.view());
    caller.run(output.py(), || crate::paste_masks(masks, boxes, clip, &options, result))
}

#[pyfunction]
pub(super) fn paste_masks_shape(
    masks: Vec<usize>,
    boxes: Vec<usize>,
    clip: Option<Vec<usize>>,
    image_size: [usize; 2],
) -> PyResult<[usize; 3]> {
    Ok(crate::paste_masks_output_shape(&masks, &boxes, clip.as_deref(), image_size)?)
}
