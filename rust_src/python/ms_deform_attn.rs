//! Bindings of deformable attention. Each fills its last argument.

use pyo3::prelude::*;

use super::tensor::Tensor;
use crate::binding::settings::{Attention as Settings, ms_deform_attn as options};
use crate::{MsDeformAttnGradients, MsDeformAttnInputs};

const NAMES: [&str; 4] = ["value", "spatial_shapes", "sampling_locations", "attention_weights"];

fn borrow(objects: &[Bound<PyAny>; 4]) -> PyResult<[Tensor; 4]> {
    let [a, b, c, d] = std::array::from_fn(|nth| Tensor::borrow(NAMES[nth], &objects[nth]));
    Ok([a?, b?, c?, d?])
}

fn inputs(tensors: &[Tensor; 4]) -> MsDeformAttnInputs<'_> {
    let [value, spatial_shapes, sampling_locations, attention_weights] = tensors.each_ref().map(Tensor::view);
    MsDeformAttnInputs { value, spatial_shapes, sampling_locations, attention_weights }
}

#[pyfunction]
pub(super) fn ms_deform_attn(tensors: [Bound<PyAny>; 4], settings: Settings, output: &Bound<PyAny>) -> PyResult<()> {
    let (tensors, options, mut result) = (borrow(&tensors)?, options(settings)?, Tensor::borrow("output", output)?);
    let (inputs, caller, result) = (inputs(&tensors), result.caller(), result.view_mut()?);
    caller.run(output.py(), || crate::ms_deform_attn(inputs, &options, result))
}

/// `gradients` has a place for `spatial_shapes`, which is not used.
#[pyfunction]
pub(super) fn ms_deform_attn_backward(
    grad_output: &Bound<PyAny>,
    tensors: [Bound<PyAny>; 4],
    settings: Settings,
    gradients: [Option<Bound<PyAny>>; 4],
) -> PyResult<()> {
    let (py, grad_output) = (grad_output.py(), Tensor::borrow("grad_output", grad_output)?);
    let (tensors, options) = (borrow(&tensors)?, options(settings)?);
    let mut gradients = Tensor::borrow_each(["gradients"; 4], &gradients)?;
    let [value, _, sampling_locations, attention_weights] = Tensor::view_each_mut(&mut gradients)?;
    let gradients = MsDeformAttnGradients { value, sampling_locations, attention_weights };
    let (inputs, caller, grad_output) = (inputs(&tensors), grad_output.caller(), grad_output.view());
    caller.run(py, || crate::ms_deform_attn_backward(grad_output, inputs, &options, gradients))
}

#[pyfunction]
pub(super) fn ms_deform_attn_shape(shapes: [Vec<usize>; 4], settings: Settings) -> PyResult<[usize; 3]> {
    let [value, spatial_shapes, locations, weights] = &shapes;
    Ok(crate::ms_deform_attn_output_shape(value, spatial_shapes, locations, weights, &options(settings)?)?)
}
