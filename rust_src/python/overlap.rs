//! Bindings of rotated IoU. Each fills its last argument.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::BoxIouRotatedOptions;

fn borrow([first, second]: &[Bound<PyAny>; 2]) -> PyResult<[Tensor; 2]> {
    Ok([Tensor::borrow("boxes1", first)?, Tensor::borrow("boxes2", second)?])
}

#[pyfunction]
pub(super) fn box_iou_rotated(boxes: [Bound<PyAny>; 2], settings: (bool,), output: &Bound<PyAny>) -> PyResult<()> {
    let (boxes, mut result) = (borrow(&boxes)?, Tensor::borrow("output", output)?);
    let ([first, second], caller, result) = (boxes.each_ref().map(Tensor::view), result.caller(), result.view_mut()?);
    let options = BoxIouRotatedOptions::default().aligned(settings.0);
    caller.run(output.py(), || crate::box_iou_rotated(first, second, &options, result))
}

#[pyfunction]
pub(super) fn box_iou_rotated_backward(
    grad_output: &Bound<PyAny>,
    boxes: [Bound<PyAny>; 2],
    settings: (bool,),
    gradients: [Option<Bound<PyAny>>; 2],
) -> PyResult<()> {
    let (py, grad_output) = (grad_output.py(), Tensor::borrow("grad_output", grad_output)?);
    let (boxes, mut gradients) = (borrow(&boxes)?, Tensor::borrow_each(["gradients"; 2], &gradients)?);
    let ([first, second], gradients) = (boxes.each_ref().map(Tensor::view), Tensor::view_each_mut(&mut gradients)?);
    let (caller, grad_output, options) =
        (grad_output.caller(), grad_output.view(), BoxIouRotatedOptions::default().aligned(settings.0));
    caller.run(py, || crate::box_iou_rotated_backward(grad_output, first, second, &options, gradients))
}

#[pyfunction]
pub(super) fn box_iou_rotated_shape(boxes: [Vec<usize>; 2], settings: (bool,)) -> PyResult<Vec<usize>> {
    let options = BoxIouRotatedOptions::default().aligned(settings.0);
    Ok(crate::box_iou_rotated_output_shape(&boxes[0], &boxes[1], &options)?)
}
