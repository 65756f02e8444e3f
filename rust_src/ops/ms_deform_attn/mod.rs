//! Multi-scale deformable attention.

mod backward;
mod blocks;
mod bordered;
mod channels;
mod corners;
#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod declaration;
mod forward;
mod plan;
mod rows;
mod sampler;
mod shape;
mod value;

use crate::device::{self, Gpu, return_on_gpu};
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};
use plan::Plan;

/// The settings of [`ms_deform_attn`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MsDeformAttnOptions {
    points_per_level: Option<Vec<usize>>,
}

impl MsDeformAttnOptions {
    /// Gives each level its own number of points. The `L` and `P` axes of the locations and weights are then one axis,
    /// as long as the sum of `counts`.
    #[must_use]
    pub fn points_per_level(self, counts: &[usize]) -> Self {
        Self { points_per_level: Some(counts.to_vec()) }
    }
}

/// The tensors that [`ms_deform_attn`] reads.
#[derive(Debug, Clone, Copy)]
pub struct MsDeformAttnInputs<'a> {
    /// `[B, S, heads, D]`: the pixels of all levels, each level row by row.
    pub value: View<'a>,
    /// `[L, 2]` integers, as (height, width). They may be on the CPU when the rest is on a GPU.
    pub spatial_shapes: View<'a>,
    /// `[B, Q, heads, L, P, 2]`, as (x, y). 0 and 1 are the outer edges of a level.
    pub sampling_locations: View<'a>,
    /// `[B, Q, heads, L, P]`.
    pub attention_weights: View<'a>,
}

impl<'a> MsDeformAttnInputs<'a> {
    fn devices(&self) -> impl Iterator<Item = (&'static str, Option<&'a Gpu>)> {
        let shapes = self.spatial_shapes.gpu().map(|gpu| ("spatial_shapes", Some(gpu)));
        self.floats().into_iter().map(|(name, view)| (name, view.gpu())).chain(shapes)
    }

    fn floats(&self) -> [(&'static str, View<'a>); 3] {
        [
            ("value", self.value),
            ("sampling_locations", self.sampling_locations),
            ("attention_weights", self.attention_weights),
        ]
    }
}

/// Where [`ms_deform_attn_backward`] writes the gradients that are wanted. Each has the shape of its tensor.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "they are fields of `MsDeformAttnInputs`")]
pub struct MsDeformAttnGradients<'a> {
    pub value: Option<ViewMut<'a>>,
    pub sampling_locations: Option<ViewMut<'a>>,
    pub attention_weights: Option<ViewMut<'a>>,
}

/// For each query and head, the weighted sum of bilinear samples from several maps, with zeros outside them.
///
/// `output` is `[B, Q, heads * D]`.
///
/// ```
/// use boxwood::{MsDeformAttnInputs, MsDeformAttnOptions, View, ViewMut, ms_deform_attn};
///
/// // Levels of 1 x 2 and 1 x 1 pixels, each sampled at its centre.
/// let inputs = MsDeformAttnInputs {
///     value: View::new(&[1.0f32, 3.0, 10.0], &[1, 3, 1, 1])?,
///     spatial_shapes: View::new(&[1, 2, 1, 1], &[2, 2])?,
///     sampling_locations: View::new(&[0.5f32; 4], &[1, 1, 1, 2, 1, 2])?,
///     attention_weights: View::new(&[0.75f32, 0.25], &[1, 1, 1, 2, 1])?,
/// };
/// let mut output = [0.0f32];
/// ms_deform_attn(inputs, &MsDeformAttnOptions::default(), ViewMut::new(&mut output, &[1, 1, 1])?)?;
/// assert_eq!(output, [4.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ms_deform_attn(inputs: MsDeformAttnInputs, options: &MsDeformAttnOptions, output: ViewMut) -> Result<()> {
    let gpu = device::common(inputs.devices().chain([("output", output.gpu())]))?;
    let plan = Plan::new(&inputs, options, ("output", output.layout()))?;
    let output = output.split(2, plan.heads, plan.channels);
    return_on_gpu!(gpu => cuda::forward(gpu, &plan, &inputs, output));
    value::with_storage!(plan.storage, T => forward::run::<T>(&plan, &inputs, output))
}

/// Overwrites the wanted `gradients` of [`ms_deform_attn`]'s inputs, given that of its output. No work is done for the
/// others.
pub fn ms_deform_attn_backward(
    grad_output: View,
    inputs: MsDeformAttnInputs,
    options: &MsDeformAttnOptions,
    gradients: MsDeformAttnGradients,
) -> Result<()> {
    let wanted = [&gradients.value, &gradients.sampling_locations, &gradients.attention_weights];
    let devices = wanted.into_iter().flatten().map(|gradient| ("gradients", gradient.gpu()));
    let gpu = device::common(inputs.devices().chain([("grad_output", grad_output.gpu())]).chain(devices))?;
    let plan = Plan::new(&inputs, options, ("grad_output", grad_output.layout()))?;
    for (gradient, (_, input)) in wanted.into_iter().zip(inputs.floats()) {
        gradient.as_ref().map_or(Ok(()), |gradient| gradient.layout().expect_gradient_of(input.layout()))?;
    }
    let grad_output = grad_output.split(2, plan.heads, plan.channels);
    return_on_gpu!(gpu => cuda::backward(gpu, &plan, &inputs, grad_output, gradients));
    value::with_storage!(plan.storage, T => backward::run::<T>(&plan, &inputs, grad_output, gradients))
}

/// The shape of [`ms_deform_attn`]'s output for [inputs](MsDeformAttnInputs) of these shapes.
///
/// ```
/// let (value, locations, weights) = ([2, 5000, 8, 32], [2, 300, 8, 4, 3, 2], [2, 300, 8, 4, 3]);
/// let options = boxwood::MsDeformAttnOptions::default();
/// assert_eq!(boxwood::ms_deform_attn_output_shape(&value, &[4, 2], &locations, &weights, &options)?, [2, 300, 256]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn ms_deform_attn_output_shape(
    value: &[usize],
    spatial_shapes: &[usize],
    sampling_locations: &[usize],
    attention_weights: &[usize],
    options: &MsDeformAttnOptions,
) -> Result<[usize; 3]> {
    let layouts = [
        &Layout::of_shape("value", value)?,
        &Layout::of_shape("spatial_shapes", spatial_shapes)?,
        &Layout::of_shape("sampling_locations", sampling_locations)?,
        &Layout::of_shape("attention_weights", attention_weights)?,
    ];
    Layout::addressable("sampling_locations", shape::Sizes::new(layouts, options)?.output())
}
