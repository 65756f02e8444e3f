"""Deformable convolution as sampling and one matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions import bilinear
from boxwood._decompositions.precision import beyond_autocast, working_dtype


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    dtype = working_dtype(input, offset, weight, bias, mask)
    images, channels, height, width = input.shape
    filters, group_channels, *kernel = weight.shape
    rows, columns = offset.shape[2:]
    taps, groups = kernel[0] * kernel[1], channels // group_channels
    offset_groups = offset.shape[1] // (2 * taps)

    def starts(axis: int, count: int) -> Tensor:
        """`[tap, output]` along one axis."""
        tap, output = (torch.arange(size, device=input.device) for size in (kernel[axis], count))
        return (tap[:, None] * dilation[axis] + output * stride[axis] - padding[2 * axis]).to(dtype)

    shifts = offset.to(dtype).reshape(images * offset_groups, *kernel, 2, rows, columns)
    y = (starts(0, rows)[:, None, :, None] + shifts[:, :, :, 0]).flatten(1)
    x = (starts(1, columns)[None, :, None, :] + shifts[:, :, :, 1]).flatten(1)
    pixels = input.to(dtype).reshape(y.shape[0], channels // offset_groups, height * width)
    samples = bilinear.sample(pixels, y, x, height, width)
    if mask is not None:
        samples = samples * mask.to(dtype).reshape(y.shape[0], 1, y.shape[1])
    matrices = beyond_autocast(weight.to(dtype)).reshape(groups, filters // groups, group_channels * taps)
    samples = beyond_autocast(samples).reshape(images, groups, group_channels * taps, rows * columns)
    with torch.autocast(input.device.type, enabled=False):  # For a device without float64.
        output = matrices @ samples
    output = output.reshape(images, filters, rows, columns)
    return (output if bias is None else output + bias.to(dtype)[:, None, None]).to(input.dtype)
