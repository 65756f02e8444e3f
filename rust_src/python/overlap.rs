//! Bindings of the overlap of boxes. Each fills its last argument.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::binding::settings;
use crate::{Result, View, ViewMut};

type Boxes<'py> = [Bound<'py, PyAny>; 2];
type Gradients<'py> = [Option<Bound<'py, PyAny>>; 2];

fn borrow([first, second]: &Boxes) -> PyResult<[Tensor; 2]> {
    Ok([Tensor::borrow("boxes1", first)?, Tensor::borrow("boxes2", second)?])
}

fn forward<Options: Sync>(
    operator: fn(View, View, &Options, ViewMut) -> Result<()>,
    boxes: &Boxes,
    options: &Options,
    output: &Bound<PyAny>,
) -> PyResult<()> {
    let (boxes, mut result) = (borrow(boxes)?, Tensor::borrow("output", output)?);
    let ([first, second], caller, result) = (boxes.each_ref().map(Tensor::view), result.caller(), result.view_mut()?);
    caller.run(output.py(), || operator(first, second, options, result))
}

type Backward<Options> = fn(View, View, View, &Options, [Option<ViewMut>; 2]) -> Result<()>;

fn backward<Options: Sync>(
    operator: Backward<Options>,
    grad_output: &Bound<PyAny>,
    boxes: &Boxes,
    options: &Options,
    gradients: &Gradients,
) -> PyResult<()> {
    let (py, grad_output) = (grad_output.py(), Tensor::borrow("grad_output", grad_output)?);
    let (boxes, mut gradients) = (borrow(boxes)?, Tensor::borrow_each(["gradients"; 2], gradients)?);
    let ([first, second], gradients) = (boxes.each_ref().map(Tensor::view), Tensor::view_each_mut(&mut gradients)?);
    let (caller, grad_output) = (grad_output.caller(), grad_output.view());
    caller.run(py, || operator(grad_output, first, second, options, gradients))
}

/// Defines the three bindings of an operator from the crate's functions, and the type of its settings.
macro_rules! bindings {
    ([$name:ident, $backward_name:ident, $shape_name:ident] = [$forward:ident, $backward:ident, $shape:ident], $settings:ty) => {
        #[pyfunction]
        pub(super) fn $name(boxes: Boxes, settings: $settings, output: &Bound<PyAny>) -> PyResult<()> {
            forward(crate::$forward, &boxes, &settings::$name(settings)?, output)
        }

        #[pyfunction]
        pub(super) fn $backward_name(
            grad_output: &Bound<PyAny>,
            boxes: Boxes,
            settings: $settings,
            gradients: Gradients,
        ) -> PyResult<()> {
            backward(crate::$backward, grad_output, &boxes, &settings::$name(settings)?, &gradients)
        }

        #[pyfunction]
        pub(super) fn $shape_name(boxes: [Vec<usize>; 2], settings: $settings) -> PyResult<Vec<usize>> {
            Ok(crate::$shape(&boxes[0], &boxes[1], &settings::$name(settings)?)?)
        }
    };
}

bindings!(
    [box_iou, box_iou_backward, box_iou_shape] = [box_iou, box_iou_backward, box_iou_output_shape],
    (String, bool, String)
);
bindings!(
    [box_iou_rotated, box_iou_rotated_backward, box_iou_rotated_shape] =
        [box_iou_rotated, box_iou_rotated_backward, box_iou_rotated_output_shape],
    (bool, String)
);
