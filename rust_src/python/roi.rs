//! Bindings of the RoI operators. Each fills its last argument.

use pyo3::prelude::*;

use super::dlpack::Tensor;
use crate::RoiAlignOptions;

/// The scale, the sampling ratio and whether to align.
type AlignSettings = (f64, i64, bool);

fn align_options((spatial_scale, sampling_ratio, aligned): AlignSettings) -> RoiAlignOptions {
    let sampling_ratio = sampling_ratio.clamp(0, u32::MAX.into()) as u32;
    RoiAlignOptions::default().spatial_scale(spatial_scale).sampling_ratio(sampling_ratio).aligned(aligned)
}

#[pyfunction]
pub(super) fn roi_align(
    input: &Bound<PyAny>,
    boxes: &Bound<PyAny>,
    settings: AlignSettings,
    output: &Bound<PyAny>,
) -> PyResult<()> {
    let py = input.py();
    let (lead, boxes, mut output) =
        (Tensor::borrow("input", input)?, Tensor::borrow("boxes", boxes)?, Tensor::borrow("output", output)?);
    let (input, boxes, output) = (lead.view(), boxes.view(), output.view_mut()?);
    lead.host().run(py, || crate::roi_align(input, boxes, &align_options(settings), output))
}

#[pyfunction]
pub(super) fn roi_align_backward(
    grad_output: &Bound<PyAny>,
    boxes: &Bound<PyAny>,
    settings: AlignSettings,
    grad_input: &Bound<PyAny>,
) -> PyResult<()> {
    let py = boxes.py();
    let (lead, boxes, mut grad_input) = (
        Tensor::borrow("grad_output", grad_output)?,
        Tensor::borrow("boxes", boxes)?,
        Tensor::borrow("grad_input", grad_input)?,
    );
    let (grad_output, boxes, grad_input) = (lead.view(), boxes.view(), grad_input.view_mut()?);
    lead.host().run(py, || crate::roi_align_backward(grad_output, boxes, &align_options(settings), grad_input))
}
