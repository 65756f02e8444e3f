"""Deformable convolution, as in a ResNet's third stage.

The plain side is in float32 on every row. It is charged nothing for casts, nor for adding the bias.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ..job import Job, Rivals
from ..plain import Plain

CHANNELS, HEIGHT, WIDTH, TAPS = 64, 16, 24, 9


def draw(images: int, dtype: torch.dtype) -> list[Tensor]:
    """Input, offset, weight, bias and mask."""
    drawn = (
        torch.randn(images, CHANNELS, HEIGHT, WIDTH),
        2 * torch.randn(images, 2 * TAPS, HEIGHT, WIDTH),
        torch.randn(CHANNELS, CHANNELS, 3, 3) / (CHANNELS * TAPS) ** 0.5,
        torch.randn(CHANNELS),
        torch.rand(images, TAPS, HEIGHT, WIDTH),
    )
    return [tensor.to(dtype) for tensor in drawn]


def convolve(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    return ops.deform_conv2d(input, offset, weight, bias, padding=1, mask=mask)


def plain_columns(device: Plain, input: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
    columns = device.empty(len(input), CHANNELS * TAPS, HEIGHT * WIDTH)
    device.launch("plain_deform_columns", input.numel(), [offset, mask, input, columns], input.shape)
    return torch.as_tensor(columns.download())


def forward(dtype: torch.dtype, images: int) -> Rivals:
    tensors = draw(images, dtype)
    input, offset, weight, bias, mask = (tensor.float() for tensor in tensors)

    def plain(device: Plain) -> Tensor:
        return (weight.flatten(1) @ plain_columns(device, input, offset, mask) + bias[:, None]).view(input.shape)

    return Rivals(partial(convolve, *tensors), plain)


def backward(dtype: torch.dtype, images: int) -> Rivals:
    tensors = draw(images, dtype)
    input, offset, weight, bias, mask = (tensor.float() for tensor in tensors)
    grad, shape = torch.randn_like(tensors[0]), input.shape

    def plain(device: Plain) -> list[Tensor | DeviceTensor]:
        rows = grad.float().flatten(2)
        columns = device.upload(weight.flatten(1).T @ rows)
        of_input, of_bias = device.zeros(*shape), device.zeros(*bias.shape)
        of_offset, of_mask = device.empty(*offset.shape), device.empty(*mask.shape)
        device.launch("plain_deform_scatter", TAPS * input.numel(), [offset, mask, columns, of_input], shape)
        device.launch("plain_deform_positions", mask.numel(), [offset, mask, input, columns, of_offset, of_mask], shape)
        device.launch("plain_deform_bias", 32 * images * CHANNELS, [rows, of_bias], shape)
        of_weight = (rows @ plain_columns(device, input, offset, mask).mT).sum(0).view(weight.shape)
        return [of_input, of_offset, of_weight, of_bias, of_mask]

    settings = [1, 1], [1, 1, 1, 1], [1, 1], [True] * len(tensors)
    return Rivals(partial(torch.ops.boxwood.deform_conv2d_backward, grad, *tensors, *settings), plain)


def job(name: str, build: Callable[[torch.dtype, int], Rivals], dtype: torch.dtype, tolerance: float) -> Job:
    return Job(f"deform_conv2d {name}", partial(build, dtype), (2, 8, 16), most_registers=64, tolerance=tolerance)


JOBS = [
    job("forward", forward, torch.float32, 1e-4),
    job("backward", backward, torch.float32, 1e-4),
    job("bfloat16 forward", forward, torch.bfloat16, torch.finfo(torch.bfloat16).eps),
    job("bfloat16 backward", backward, torch.bfloat16, torch.finfo(torch.bfloat16).eps),
]
