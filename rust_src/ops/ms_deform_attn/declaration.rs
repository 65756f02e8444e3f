//! Deformable attention, as front ends see it.

use super::shape::Sizes;
use super::{MsDeformAttnGradients, MsDeformAttnInputs, MsDeformAttnOptions, ms_deform_attn, ms_deform_attn_backward};
use crate::declaration::{Arguments, Job, Operator, Output};
use crate::{Error, Result, View};

pub(crate) fn operators() -> Vec<Operator> {
    vec![
        Operator::new(
            "ms_deform_attn(Tensor value, Tensor? spatial_shapes, Tensor sampling_locations, \
             Tensor attention_weights, int[]? points_per_level, SymInt[]? listed_shapes=None) -> Tensor",
            |call| {
                let (given, options) = (Given::new(call)?, options(call)?);
                let output = output(&given.inputs()?, &options)?;
                Ok(Job::new([output], move |[output]| ms_deform_attn(given.inputs()?, &options, output)))
            },
        ),
        Operator::new(
            "ms_deform_attn_backward(Tensor grad_output, Tensor value, Tensor? spatial_shapes, \
             Tensor sampling_locations, Tensor attention_weights, int[]? points_per_level, bool[4] wanted, \
             SymInt[]? listed_shapes=None) -> Tensor[]",
            backward,
        ),
    ]
}

/// The inputs of a call, which holds the levels' shapes in a tensor or lists each height and width in turn. A list spares
/// a compiled graph a tensor on the CPU, at which a CUDA graph would have to end.
struct Given<'a> {
    floats: [View<'a>; 3],
    spatial_shapes: Option<View<'a>>,
    listed_shapes: Option<Vec<i64>>,
}

impl<'a> Given<'a> {
    fn new(call: Arguments<'a>) -> Result<Self> {
        Ok(Self {
            floats: [call.get("value")?, call.get("sampling_locations")?, call.get("attention_weights")?],
            spatial_shapes: call.get("spatial_shapes")?,
            listed_shapes: call.get("listed_shapes")?,
        })
    }

    fn inputs(&self) -> Result<MsDeformAttnInputs<'_>> {
        let spatial_shapes = match (self.spatial_shapes, &self.listed_shapes) {
            (Some(tensor), None) => tensor,
            (None, Some(sides)) if sides.len().is_multiple_of(2) => View::new(sides, &[sides.len() / 2, 2])?,
            (None, None) => return Err(Error::input("spatial_shapes", "a tensor, or listed_shapes", "neither")),
            (_, Some(sides)) => {
                let expected = "a height and a width for each level, and no spatial_shapes";
                return Err(Error::input("listed_shapes", expected, format!("{sides:?}")));
            }
        };
        let [value, sampling_locations, attention_weights] = self.floats;
        Ok(MsDeformAttnInputs { value, spatial_shapes, sampling_locations, attention_weights })
    }
}

fn options(call: Arguments) -> Result<MsDeformAttnOptions> {
    Ok(MsDeformAttnOptions { points_per_level: call.get("points_per_level")? })
}

fn output_shape(inputs: &MsDeformAttnInputs, options: &MsDeformAttnOptions) -> Result<[usize; 3]> {
    let tensors = [&inputs.value, &inputs.spatial_shapes, &inputs.sampling_locations, &inputs.attention_weights];
    Ok(Sizes::new(tensors.map(View::layout), options)?.output())
}

fn output(inputs: &MsDeformAttnInputs, options: &MsDeformAttnOptions) -> Result<Output> {
    Output::like("value", inputs.value, &output_shape(inputs, options)?)
}

pub(crate) fn forward(inputs: MsDeformAttnInputs, options: MsDeformAttnOptions) -> Result<Job> {
    Ok(Job::new([output(&inputs, &options)?], move |[output]| ms_deform_attn(inputs, &options, output)))
}

fn backward(call: Arguments) -> Result<Job> {
    let (grad, given, options) = (call.view("grad_output")?, Given::new(call)?, options(call)?);
    grad.layout().expect_shape("grad_output", &output_shape(&given.inputs()?, &options)?)?;
    let [value, locations, weights] = given.floats.map(Some);
    let floats = [value, None, locations, weights];
    Job::of_gradients(floats, call.get("wanted")?, move |[value, _, sampling_locations, attention_weights]| {
        let gradients = MsDeformAttnGradients { value, sampling_locations, attention_weights };
        ms_deform_attn_backward(grad, given.inputs()?, &options, gradients)
    })
}
