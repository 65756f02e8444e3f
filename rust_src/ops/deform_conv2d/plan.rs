//! Checks a call of deformable convolution.

use super::{DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, shape};
use crate::cpu::bilinear::{Bordered, LARGEST_FLOAT32_SIDE};
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Result, View};

/// Checked sizes, all at least 1 but `images` and `padding`. Pairs are (vertical, horizontal).
pub(crate) struct Plan {
    pub images: usize,
    pub channels: usize,
    pub map: Bordered,
    pub filters: usize,
    pub groups: usize,
    pub offset_groups: usize,
    pub kernel: [usize; 2],
    pub output: [usize; 2],
    pub stride: [usize; 2],
    /// At the top and the left.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub sum_dtype: DType,
}

impl Plan {
    /// `result` is the output or its gradient, with its name.
    pub(super) fn new(
        inputs: &DeformConv2dInputs,
        options: &DeformConv2dOptions,
        result: (&'static str, &Layout),
    ) -> Result<Self> {
        let mut is_double = false;
        for (name, layout) in inputs.named().map(|(name, view)| (name, *view.layout())).chain([(result.0, *result.1)]) {
            layout.expect_float(name)?;
            is_double |= layout.dtype == DType::F64;
        }

        let (input, weight) = (inputs.input.layout(), inputs.weight.layout());
        let expected @ [_, filters, output @ ..] = shape::of_output(input, weight, options)?;
        let [bias, mask] = [&inputs.bias, &inputs.mask].map(|view| view.as_ref().map(View::layout));
        let offset_groups = shape::check_others(input, weight, expected, inputs.offset.layout(), bias, mask)?;
        result.1.expect_shape(result.0, &expected)?;

        let [images, channels, height, width] = input.padded_shape();
        let [_, group_channels, kernel @ ..] = weight.padded_shape();
        let &DeformConv2dOptions { stride, padding, dilation } = options;
        is_double |= [height, width]
            .iter()
            .zip(padding)
            .any(|(side, [before, after])| side + before + after > LARGEST_FLOAT32_SIDE);
        let (map, groups, padding) =
            (Bordered { height, width }, channels / group_channels, padding.map(|ends| ends[0]));
        let sum_dtype = if is_double { DType::F64 } else { DType::F32 };
        Ok(Self {
            images,
            channels,
            map,
            filters,
            groups,
            offset_groups,
            kernel,
            output,
            stride,
            padding,
            dilation,
            sum_dtype,
        })
    }

    pub(super) fn check_gradients(&self, inputs: &DeformConv2dInputs, gradients: &DeformConv2dGradients) -> Result<()> {
        let mask = [self.images, self.taps() * self.offset_groups, self.output[0], self.output[1]];
        for (name, gradient, shape) in [
            ("grad_input", &gradients.input, inputs.input.shape()),
            ("grad_offset", &gradients.offset, inputs.offset.shape()),
            ("grad_weight", &gradients.weight, inputs.weight.shape()),
            ("grad_bias", &gradients.bias, &[self.filters]),
            ("grad_mask", &gradients.mask, &mask),
        ] {
            if let Some(gradient) = gradient {
                gradient.layout().expect_float(name)?;
                gradient.layout().expect_shape(name, shape)?;
            }
        }
        Ok(())
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Whether each channel has one filter of its own, which leaves no matrix product to make.
    pub fn is_depthwise(&self) -> bool {
        self.groups == self.channels && self.groups == self.filters
    }

    /// Rough cycles of the forward pass.
    pub fn cycles(&self) -> usize {
        let samples = [self.images, self.output[0], self.output[1], self.taps(), self.channels.max(8)];
        samples.into_iter().fold(1 + self.filters / self.groups / 16, usize::saturating_mul)
    }
}
