//! Checks the shapes of a deformable convolution.

use super::{DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions};
use crate::cpu::bilinear::Bordered;
use crate::dtype::DType;
use crate::tensor::Layout;
use crate::{Error, Result};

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

const LARGEST_SETTING: usize = i32::MAX as usize;
/// Up to here, float32 holds every whole position.
const LARGEST_FLOAT32_SIDE: usize = 1 << 23;

impl Plan {
    /// `result` is the output or its gradient, with its name.
    pub(super) fn new(
        inputs: &DeformConv2dInputs,
        options: &DeformConv2dOptions,
        result: (&'static str, &Layout),
    ) -> Result<Self> {
        let (input, offset, weight) = (inputs.input.layout(), inputs.offset.layout(), inputs.weight.layout());
        let (bias, mask) =
            (inputs.bias.as_ref().map(|bias| bias.layout()), inputs.mask.as_ref().map(|mask| mask.layout()));
        let mut is_double = false;
        for (name, layout) in inputs.named().map(|(name, view)| (name, *view.layout())).chain([(result.0, *result.1)]) {
            layout.expect_float(name)?;
            is_double |= layout.dtype == DType::F64;
        }

        let [images, channels, height, width] = input.dims("input", "[N, C, H, W]")?;
        let map = Bordered { height, width };
        if channels.min(height).min(width) == 0 || map.len() > i32::MAX as usize {
            return Err(input.wrong_shape("input", "[N, C, H, W] with at least one channel, and from 1 to 2^31 pixels"));
        }
        let [filters, group_channels, kernel @ ..] = weight.dims::<4>("weight", "[O, C / groups, height, width]")?;
        if weight.len() == 0
            || !channels.is_multiple_of(group_channels)
            || !filters.is_multiple_of(channels / group_channels)
        {
            let expected =
                format!("[O, {channels} / groups, height, width], not empty and with O a multiple of groups");
            return Err(weight.wrong_shape("weight", &expected));
        }
        bias.map_or(Ok(()), |bias| bias.expect_shape("bias", &[filters]))?;

        let &DeformConv2dOptions { stride, padding, dilation } = options;
        for (name, values, least) in
            [("stride", &stride[..], 1), ("padding", padding.as_flattened(), 0), ("dilation", &dilation, 1)]
        {
            if values.iter().any(|value| !(least..=LARGEST_SETTING).contains(value)) {
                return Err(Error::input(name, format!("numbers from {least} to 2^31 - 1"), format!("{values:?}")));
            }
        }
        let mut output = [0; 2];
        for (axis, side) in [height, width].into_iter().enumerate() {
            let padded = side.saturating_add(padding[axis][0] + padding[axis][1]);
            let reach = (kernel[axis] - 1).saturating_mul(dilation[axis]);
            if reach >= padded {
                return Err(input
                    .wrong_shape("input", "[N, C, H, W] that, with its padding, is as large as the dilated kernel"));
            }
            output[axis] = (padded - reach - 1) / stride[axis] + 1;
            is_double |= padded > LARGEST_FLOAT32_SIDE;
        }

        let (taps, [rows, columns]) = (kernel[0] * kernel[1], output);
        let offset_groups = offset.shape().get(1).map_or(0, |size| size / 2 / taps);
        if offset_groups == 0
            || !channels.is_multiple_of(offset_groups)
            || offset.shape()[1] != 2 * taps * offset_groups
        {
            let expected = format!(
                "[{images}, {}, {rows}, {columns}], or with G times the channels for G offset groups that divide {channels}",
                2 * taps
            );
            return Err(offset.wrong_shape("offset", &expected));
        }
        offset.expect_shape("offset", &[images, 2 * taps * offset_groups, rows, columns])?;
        mask.map_or(Ok(()), |mask| mask.expect_shape("mask", &[images, taps * offset_groups, rows, columns]))?;
        result.1.expect_shape(result.0, &[images, filters, rows, columns])?;

        let (groups, padding) = (channels / group_channels, padding.map(|ends| ends[0]));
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
