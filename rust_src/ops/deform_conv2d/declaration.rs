//! Deformable convolution, as front ends see it.

use super::{
    DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, deform_conv2d, deform_conv2d_backward,
    deform_conv2d_output_shape, shape,
};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::{Result, View};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new(
            "deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, SymInt[2] stride, \
             SymInt[4] padding, SymInt[2] dilation) -> Tensor",
            |call| forward(inputs(call)?, options(call)?),
        ),
        Operator::new(
            "deform_conv2d_backward(Tensor grad_output, Tensor input, Tensor offset, Tensor weight, Tensor? bias, \
             Tensor? mask, SymInt[2] stride, SymInt[4] padding, SymInt[2] dilation, bool[5] wanted) -> Tensor[]",
            backward,
        ),
    ]
}

fn inputs(call: Arguments) -> Result<DeformConv2dInputs> {
    let (input, offset, weight) = (call.get("input")?, call.get("offset")?, call.get("weight")?);
    Ok(DeformConv2dInputs { input, offset, weight, bias: call.get("bias")?, mask: call.get("mask")? })
}

fn options(call: Arguments) -> Result<DeformConv2dOptions> {
    let (stride, dilation) = (call.sizes("stride", 1)?, call.sizes("dilation", 1)?);
    Ok(DeformConv2dOptions::default().stride(stride).dilation(dilation).uneven_padding(call.sizes("padding", 0)?))
}

/// It checks all the tensors, since a wrong padding may ask for a vast result.
fn output_shape(inputs: DeformConv2dInputs, options: &DeformConv2dOptions) -> Result<[usize; 4]> {
    let DeformConv2dInputs { input, offset, weight, bias, mask } = &inputs;
    let output = deform_conv2d_output_shape(input.shape(), weight.shape(), options)?;
    let [bias, mask] = [bias, mask].map(|tensor| tensor.as_ref().map(View::layout));
    shape::check_others(input.layout(), weight.layout(), output, offset.layout(), bias, mask)?;
    Ok(output)
}

pub(crate) fn forward(inputs: DeformConv2dInputs, options: DeformConv2dOptions) -> Result<Job> {
    let output = Output::like("input", inputs.input, &output_shape(inputs, &options)?)?;
    Ok(Job::new([output], move |[output]| deform_conv2d(inputs, &options, output)))
}

fn backward(call: Arguments) -> Result<Job> {
    let (grad, inputs, options) = (call.view("grad_output")?, inputs(call)?, options(call)?);
    grad.layout().expect_shape("grad_output", &output_shape(inputs, &options)?)?;
    let tensors = [Some(inputs.input), Some(inputs.offset), Some(inputs.weight), inputs.bias, inputs.mask];
    Job::of_gradients(tensors, call.get("wanted")?, move |[input, offset, weight, bias, mask]| {
        deform_conv2d_backward(grad, inputs, &options, DeformConv2dGradients { input, offset, weight, bias, mask })
    })
}
