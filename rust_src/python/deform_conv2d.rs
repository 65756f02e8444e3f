//! Bindings of deformable convolution. Each fills its last argument.

use pyo3::prelude::*;

use super::dlpack::Tensor;
use crate::{DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, Error};

/// One tensor or `None` for each of input, offset, weight, bias and mask.
type Five<'py> = [Option<Bound<'py, PyAny>>; 5];
/// Stride, padding (top, bottom, left, right) and dilation.
type Settings = ([usize; 2], [usize; 4], [usize; 2]);

const INPUTS: [&str; 5] = ["input", "offset", "weight", "bias", "mask"];
const GRADIENTS: [&str; 5] = ["grad_input", "grad_offset", "grad_weight", "grad_bias", "grad_mask"];

fn borrow(names: [&'static str; 5], objects: &Five) -> PyResult<[Option<Tensor>; 5]> {
    let [a, b, c, d, e] = std::array::from_fn(|nth| Tensor::borrow_optional(names[nth], objects[nth].as_ref()));
    Ok([a?, b?, c?, d?, e?])
}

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

fn options((stride, padding, dilation): Settings) -> DeformConv2dOptions {
    DeformConv2dOptions::default().stride(stride).uneven_padding(padding).dilation(dilation)
}

#[pyfunction]
pub(super) fn deform_conv2d(tensors: Five, settings: Settings, output: &Bound<PyAny>) -> PyResult<()> {
    let (tensors, mut result) = (borrow(INPUTS, &tensors)?, Tensor::borrow("output", output)?);
    let (inputs, host, result) = (inputs(&tensors)?, result.host(), result.view_mut()?);
    host.run(output.py(), || crate::deform_conv2d(inputs, &options(settings), result))
}

#[pyfunction]
pub(super) fn deform_conv2d_backward(
    grad_output: &Bound<PyAny>,
    tensors: Five,
    settings: Settings,
    gradients: Five,
) -> PyResult<()> {
    let (py, grad_output) = (grad_output.py(), Tensor::borrow("grad_output", grad_output)?);
    let (tensors, mut gradients) = (borrow(INPUTS, &tensors)?, borrow(GRADIENTS, &gradients)?);
    let [input, offset, weight, bias, mask] =
        gradients.each_mut().map(|gradient| gradient.as_mut().map(Tensor::view_mut).transpose());
    let gradients = DeformConv2dGradients { input: input?, offset: offset?, weight: weight?, bias: bias?, mask: mask? };
    let (inputs, host, grad_output) = (inputs(&tensors)?, grad_output.host(), grad_output.view());
    host.run(py, || crate::deform_conv2d_backward(grad_output, inputs, &options(settings), gradients))
}
