//! The shapes that a deformable convolution takes and gives.

use super::DeformConv2dOptions;
use crate::cpu::bilinear::Bordered;
use crate::tensor::Layout;
use crate::{Error, Result};

const LARGEST_SETTING: usize = i32::MAX as usize;

/// Checks the input, the weight and the settings, which are all that the output's shape depends on.
pub(crate) fn of_output(input: &Layout, weight: &Layout, options: &DeformConv2dOptions) -> Result<[usize; 4]> {
    let [images, channels, height, width] = input.dims("input", "[N, C, H, W]")?;
    if channels.min(height).min(width) == 0 || (Bordered { height, width }).len() > i32::MAX as usize {
        return Err(input.wrong_shape("input", "[N, C, H, W] with at least one channel, and from 1 to 2^31 pixels"));
    }
    let [filters, group_channels, kernel @ ..] = weight.dims::<4>("weight", "[O, C / groups, height, width]")?;
    if weight.len() == 0
        || !channels.is_multiple_of(group_channels)
        || !filters.is_multiple_of(channels / group_channels)
    {
        let expected = format!("[O, {channels} / groups, height, width], not empty and with O a multiple of groups");
        return Err(weight.wrong_shape("weight", &expected));
    }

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
            let expected = "[N, C, H, W] that, with its padding, is as large as the dilated kernel";
            return Err(input.wrong_shape("input", expected));
        }
        output[axis] = (padded - reach - 1) / stride[axis] + 1;
    }
    Ok([images, filters, output[0], output[1]])
}

/// Checks the other tensors against those that [`of_output`] has passed. Returns the number of offset groups.
pub(crate) fn check_others(
    input: &Layout,
    weight: &Layout,
    [images, filters, rows, columns]: [usize; 4],
    offset: &Layout,
    bias: Option<&Layout>,
    mask: Option<&Layout>,
) -> Result<usize> {
    bias.map_or(Ok(()), |bias| bias.expect_shape("bias", &[filters]))?;
    let (channels, taps) = (input.shape()[1], weight.shape()[2] * weight.shape()[3]);
    let offset_groups = offset.shape().get(1).map_or(0, |size| size / 2 / taps);
    if offset_groups == 0 || !channels.is_multiple_of(offset_groups) || offset.shape()[1] != 2 * taps * offset_groups {
        let expected = format!(
            "[{images}, {}, {rows}, {columns}], or with G times the channels for G offset groups that divide {channels}",
            2 * taps
        );
        return Err(offset.wrong_shape("offset", &expected));
    }
    offset.expect_shape("offset", &[images, 2 * taps * offset_groups, rows, columns])?;
    mask.map_or(Ok(()), |mask| mask.expect_shape("mask", &[images, taps * offset_groups, rows, columns]))?;
    Ok(offset_groups)
}
