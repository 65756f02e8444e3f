//! Bindings of deformable convolution. Each fills its last argument.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::binding::settings::{Convolution as Settings, deform_conv2d as options};
use crate::ops::deform_conv2d::shape;
use crate::tensor::Layout;
use crate::{DeformConv2dGradients, DeformConv2dInputs, Error};

/// One tensor or `None` for each of input, offset, weight, bias and mask.
type Five<'py> = [Option<Bound<'py, PyAny>>; 5];
type Shape = Vec<usize>;

const INPUTS: [&str; 5] = ["input", "offset", "weight", "bias", "mask"];
const GRADIENTS: [&str; 5] = ["grad_input", "grad_offset", "grad_weight", "grad_bias", "grad_mask"];

fn inputs(tensors: &[Option<Tensor>; 5]) -> PyResult<DeformConv2dInputs<'_>> {
    let optional = |nth: usize| tensors[nth].as_ref().map(Tensor::view);
    let required = |nth: usize| optional(nth).ok_or_else(|| Error::input(INPUTS[nth], "a tensor", "None"));
    Ok(DeformConv2dInputs {
        input: required(0)?,
        offset: required(1)?,
        weight: required(2)?,
        bias: optional(3),
        mask: optional(4),
    })
}

#[pyfunction]
pub(super) fn deform_conv2d(tensors: Five, settings: Settings, output: &Bound<PyAny>) -> PyResult<()> {
    let (tensors, mut result) = (Tensor::borrow_each(INPUTS, &tensors)?, Tensor::borrow("output", output)?);
    let (inputs, caller, result) = (inputs(&tensors)?, result.caller(), result.view_mut()?);
    caller.run(output.py(), || crate::deform_conv2d(inputs, &options(settings), result))
}

#[pyfunction]
pub(super) fn deform_conv2d_backward(
    grad_output: &Bound<PyAny>,
    tensors: Five,
    settings: Settings,
    gradients: Five,
) -> PyResult<()> {
    let (py, grad_output) = (grad_output.py(), Tensor::borrow("grad_output", grad_output)?);
    let (tensors, mut gradients) =
        (Tensor::borrow_each(INPUTS, &tensors)?, Tensor::borrow_each(GRADIENTS, &gradients)?);
    let [input, offset, weight, bias, mask] = Tensor::view_each_mut(&mut gradients)?;
    let gradients = DeformConv2dGradients { input, offset, weight, bias, mask };
    let (inputs, caller, grad_output) = (inputs(&tensors)?, grad_output.caller(), grad_output.view());
    caller.run(py, || crate::deform_conv2d_backward(grad_output, inputs, &options(settings), gradients))
}

#[pyfunction]
pub(super) fn deform_conv2d_shape(
    shapes: (Shape, Shape, Shape, Option<Shape>, Option<Shape>),
    settings: Settings,
) -> PyResult<[usize; 4]> {
    let (input, offset, weight, bias, mask) = shapes;
    let output = crate::deform_conv2d_output_shape(&input, &weight, &options(settings))?;
    let (input, weight) = (Layout::of_shape("input", &input)?, Layout::of_shape("weight", &weight)?);
    let bias = bias.map(|bias| Layout::of_shape("bias", &bias)).transpose()?;
    let mask = mask.map(|mask| Layout::of_shape("mask", &mask)).transpose()?;
    shape::check_others(&input, &weight, output, &Layout::of_shape("offset", &offset)?, bias.as_ref(), mask.as_ref())?;
    Ok(output)
}
