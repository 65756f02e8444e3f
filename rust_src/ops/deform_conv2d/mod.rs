//! Deformable convolution, versions 1 and 2.

mod backward;
mod columns;
#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod declaration;
mod few_pixels;
mod forward;
mod plan;
mod prefetch;
mod shape;
mod tiling;

use crate::device::{self, Gpu, return_on_gpu};
use crate::real::with_real;
use crate::tensor::Layout;
use crate::{Result, View, ViewMut};
pub(crate) use plan::Plan;

/// The settings of [`deform_conv2d`], each as (vertical, horizontal). The default is stride 1, no padding and no
/// dilation. The numbers of groups follow from the shapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_setters::Setters)]
pub struct DeformConv2dOptions {
    /// The distance between the kernel's positions.
    stride: [usize; 2],
    /// Before and after, for each axis.
    #[setters(skip)]
    padding: [[usize; 2]; 2],
    /// The distance between the kernel's taps.
    dilation: [usize; 2],
}

impl Default for DeformConv2dOptions {
    fn default() -> Self {
        Self { stride: [1; 2], padding: [[0; 2]; 2], dilation: [1; 2] }
    }
}

impl DeformConv2dOptions {
    /// Zeros added at both ends of each axis.
    #[must_use]
    pub fn padding(self, [vertical, horizontal]: [usize; 2]) -> Self {
        self.uneven_padding([vertical, vertical, horizontal, horizontal])
    }

    /// Zeros added at the top, bottom, left and right.
    #[must_use]
    pub fn uneven_padding(self, [top, bottom, left, right]: [usize; 4]) -> Self {
        Self { padding: [[top, bottom], [left, right]], ..self }
    }
}

/// The tensors that [`deform_conv2d`] reads. `G` is the number of offset groups.
#[derive(Debug, Clone, Copy)]
pub struct DeformConv2dInputs<'a> {
    /// `[N, C, H, W]`.
    pub input: View<'a>,
    /// `[N, G * kernel height * kernel width * 2, output height, output width]`: a shift down, then one to the right,
    /// for each tap.
    pub offset: View<'a>,
    /// `[O, C / groups, kernel height, kernel width]`.
    pub weight: View<'a>,
    /// `[O]`.
    pub bias: Option<View<'a>>,
    /// `[N, G * kernel height * kernel width, output height, output width]`: a factor for each tap.
    pub mask: Option<View<'a>>,
}

impl<'a> DeformConv2dInputs<'a> {
    /// The tensors that are given, with their names.
    fn named(&self) -> impl Iterator<Item = (&'static str, View<'a>)> {
        let all = [
            ("input", Some(self.input)),
            ("offset", Some(self.offset)),
            ("weight", Some(self.weight)),
            ("bias", self.bias),
            ("mask", self.mask),
        ];
        all.into_iter().filter_map(|(name, view)| Some((name, view?)))
    }

    fn devices(&self) -> impl Iterator<Item = (&'static str, Option<&'a Gpu>)> {
        self.named().map(|(name, view)| (name, view.gpu()))
    }
}

/// Where [`deform_conv2d_backward`] writes the gradients that are wanted. Each has the shape of its tensor.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "they are the fields of `DeformConv2dInputs`")]
pub struct DeformConv2dGradients<'a> {
    pub input: Option<ViewMut<'a>>,
    pub offset: Option<ViewMut<'a>>,
    pub weight: Option<ViewMut<'a>>,
    pub bias: Option<ViewMut<'a>>,
    pub mask: Option<ViewMut<'a>>,
}

/// A convolution whose taps are each shifted by an offset, and sampled bilinearly with zeros outside the map.
///
/// `output` is `[N, O, output height, output width]`, as for an ordinary convolution.
///
/// ```
/// use boxwood::{DeformConv2dInputs, DeformConv2dOptions, View, ViewMut, deform_conv2d};
///
/// // A 1x1 kernel of weight 10, which looks half a pixel to the right.
/// let inputs = DeformConv2dInputs {
///     input: View::new(&[1.0f32, 3.0], &[1, 1, 1, 2])?,
///     offset: View::new(&[0.0f32, 0.0, 0.5, 0.5], &[1, 2, 1, 2])?,
///     weight: View::new(&[10.0f32], &[1, 1, 1, 1])?,
///     bias: None,
///     mask: None,
/// };
/// let mut output = [0.0f32; 2];
/// deform_conv2d(inputs, &DeformConv2dOptions::default(), ViewMut::new(&mut output, &[1, 1, 1, 2])?)?;
/// assert_eq!(output, [20.0, 15.0]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn deform_conv2d(inputs: DeformConv2dInputs, options: &DeformConv2dOptions, output: ViewMut) -> Result<()> {
    let plan = Plan::new(&inputs, options, ("output", output.layout()))?;
    let gpu = device::common(inputs.devices().chain([("output", output.gpu())]))?;
    return_on_gpu!(gpu => cuda::forward(gpu, &plan, &inputs, output));
    if few_pixels::suits(&plan) {
        return with_real!([plan.sum_dtype], F => few_pixels::forward::<F>(&plan, &inputs, output));
    }
    with_real!([plan.sum_dtype], F => forward::run::<F>(&plan, &inputs, output))
}

/// Overwrites the wanted `gradients` of [`deform_conv2d`]'s inputs, given that of its output. No work is done for the
/// others.
///
/// At a whole position, the gradient of an offset is the derivative from the right.
pub fn deform_conv2d_backward(
    grad_output: View,
    inputs: DeformConv2dInputs,
    options: &DeformConv2dOptions,
    gradients: DeformConv2dGradients,
) -> Result<()> {
    let plan = Plan::new(&inputs, options, ("grad_output", grad_output.layout()))?;
    plan.check_gradients(&inputs, &gradients)?;
    let DeformConv2dGradients { input, offset, weight, bias, mask } = &gradients;
    let wanted =
        [input, offset, weight, bias, mask].into_iter().flatten().map(|gradient| ("gradients", gradient.gpu()));
    let gpu = device::common(inputs.devices().chain([("grad_output", grad_output.gpu())]).chain(wanted))?;
    return_on_gpu!(gpu => cuda::backward(gpu, &plan, &inputs, grad_output, gradients));
    with_real!([plan.sum_dtype], F => backward::run::<F>(&plan, &inputs, grad_output, gradients))
}

/// The shape of [`deform_conv2d`]'s output for an input and a weight of these shapes. The offset and the mask must have
/// its height and width.
///
/// ```
/// let options = boxwood::DeformConv2dOptions::default().stride([2, 2]).padding([1, 1]);
/// assert_eq!(boxwood::deform_conv2d_output_shape(&[2, 64, 50, 68], &[128, 64, 3, 3], &options)?, [2, 128, 25, 34]);
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn deform_conv2d_output_shape(
    input: &[usize],
    weight: &[usize],
    options: &DeformConv2dOptions,
) -> Result<[usize; 4]> {
    let (input, weight) = (Layout::of_shape("input", input)?, Layout::of_shape("weight", weight)?);
    Layout::addressable("input", shape::of_output(&input, &weight, options)?)
}
