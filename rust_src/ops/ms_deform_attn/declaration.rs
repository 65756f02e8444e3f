//! Deformable attention, as front ends see it.

use super::shape::Sizes;
use super::{MsDeformAttnGradients, MsDeformAttnInputs, MsDeformAttnOptions, ms_deform_attn, ms_deform_attn_backward};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::{Result, View};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new(
            "ms_deform_attn(Tensor value, Tensor spatial_shapes, Tensor sampling_locations, Tensor attention_weights, \
             int[]? points_per_level) -> Tensor",
            |call| forward(inputs(call)?, options(call)?),
        ),
        Operator::new(
            "ms_deform_attn_backward(Tensor grad_output, Tensor value, Tensor spatial_shapes, \
             Tensor sampling_locations, Tensor attention_weights, int[]? points_per_level, bool[4] wanted) -> Tensor[]",
            backward,
        ),
    ]
}

fn inputs(call: Arguments) -> Result<MsDeformAttnInputs> {
    Ok(MsDeformAttnInputs {
        value: call.get("value")?,
        spatial_shapes: call.get("spatial_shapes")?,
        sampling_locations: call.get("sampling_locations")?,
        attention_weights: call.get("attention_weights")?,
    })
}

fn options(call: Arguments) -> Result<MsDeformAttnOptions> {
    Ok(MsDeformAttnOptions { points_per_level: call.get("points_per_level")? })
}

fn output_shape(inputs: &MsDeformAttnInputs, options: &MsDeformAttnOptions) -> Result<[usize; 3]> {
    let tensors = [&inputs.value, &inputs.spatial_shapes, &inputs.sampling_locations, &inputs.attention_weights];
    Ok(Sizes::new(tensors.map(View::layout), options)?.output())
}

pub(crate) fn forward(inputs: MsDeformAttnInputs, options: MsDeformAttnOptions) -> Result<Job> {
    let output = Output::like("value", inputs.value, &output_shape(&inputs, &options)?)?;
    Ok(Job::new([output], move |[output]| ms_deform_attn(inputs, &options, output)))
}

fn backward(call: Arguments) -> Result<Job> {
    let (grad, inputs, options) = (call.view("grad_output")?, inputs(call)?, options(call)?);
    grad.layout().expect_shape("grad_output", &output_shape(&inputs, &options)?)?;
    let floats = [Some(inputs.value), None, Some(inputs.sampling_locations), Some(inputs.attention_weights)];
    Job::of_gradients(floats, call.get("wanted")?, move |[value, _, sampling_locations, attention_weights]| {
        let gradients = MsDeformAttnGradients { value, sampling_locations, attention_weights };
        ms_deform_attn_backward(grad, inputs, &options, gradients)
    })
}
