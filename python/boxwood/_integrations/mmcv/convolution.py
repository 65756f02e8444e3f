"""mmcv's deformable convolutions.

mmcv passes their dozen settings by name, and `named` holds them. The buffers `columns` and `ones` are not needed.
"""

from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations.replacing.row import Function

_Settings = tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
"""The stride, the padding and the dilation."""


def _gradients(
    grad_output: Tensor, tensors: list[Tensor | None], settings: _Settings, wanted: list[bool]
) -> list[Tensor]:
    """Of those that are wanted among the input, the offset, the weight, the bias and the mask."""
    stride, (vertical, horizontal), dilation = settings
    padding = vertical, vertical, horizontal, horizontal
    return list(torch.ops.boxwood.deform_conv2d_backward(grad_output, *tensors, stride, padding, dilation, wanted))


def _plain_settings(named: dict[str, int]) -> _Settings:
    return (named["dH"], named["dW"]), (named["padH"], named["padW"]), (named["dilationH"], named["dilationW"])


def forward_of_any_batch(
    original: Function,
    ctx: Any,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    deform_groups: int,
    bias: bool,
    im2col_step: int,
) -> Any:
    """mmcv refuses a batch that its kernel could not cut into equal steps. Ours takes no steps."""
    return original(ctx, input, offset, weight, stride, padding, dilation, groups, deform_groups, bias, 1)


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    **named: int,
) -> None:
    groups = named["deformable_group"]
    channels = 2 * groups * named["kH"] * named["kW"]
    # From other channels, our operator would infer another number of groups.
    if offset.shape[1:2] != (channels,):
        raise refusal("offset", f"{channels} channels, for deform_groups={groups}", f"shape {list(offset.shape)}")
    output.copy_(ops.deform_conv2d(input, offset, weight, None, *_plain_settings(named)))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    **named: int,
) -> None:
    wanted = [True, True, False, False, False]
    for_input, for_offset = _gradients(grad_output, [input, offset, weight, None, None], _plain_settings(named), wanted)
    grad_input.copy_(for_input)
    grad_offset.copy_(for_offset)


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *,
    scale: float,
    **named: int,
) -> None:
    # The weight is not passed. Its gradient depends only on its shape.
    tensors = [input, offset, grad_weight, None, None]
    (for_weight,) = _gradients(grad_output, tensors, _plain_settings(named), [False, False, True, False, False])
    grad_weight.add_(for_weight, alpha=scale)


def _modulated_settings(named: dict[str, int]) -> _Settings:
    stride, padding, dilation = ((named[f"{name}_h"], named[f"{name}_w"]) for name in ("stride", "pad", "dilation"))
    return stride, padding, dilation


def _as_read(offset: Tensor, mask: Tensor, output: Tensor, named: dict[str, int]) -> tuple[Tensor, Tensor]:
    """DyHead passes offsets and masks larger than the output. mmcv reads the start of each image's, as if flat."""
    taps = named["deformable_group"] * named["kernel_h"] * named["kernel_w"]

    def start(name: str, tensor: Tensor, channels: int) -> Tensor:
        shape = torch.Size([len(output), channels, *output.shape[2:]])
        if tensor.shape == shape:
            return tensor
        if tensor.shape[:1] != shape[:1] or tensor.shape[1:].numel() < shape[1:].numel():
            raise refusal(name, f"shape {list(shape)}, or more for each image", list(tensor.shape))
        return tensor.flatten(1)[:, : shape[1:].numel()].reshape(shape)

    return start("offset", offset, 2 * taps), start("mask", mask, taps)


def _write_start(target: Tensor, values: Tensor) -> None:
    """The way back from `_as_read`. What was not read gets zeros."""
    if values.shape != target.shape:
        unread = target.shape[1:].numel() - values.shape[1:].numel()
        values = torch.constant_pad_nd(values.flatten(1), [0, unread]).view(target.shape)
    target.copy_(values)


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *,
    with_bias: bool,
    **named: int,
) -> None:
    offset, mask = _as_read(offset, mask, output, named)
    settings = _modulated_settings(named)
    output.copy_(ops.deform_conv2d(input, offset, weight, bias if with_bias else None, *settings, mask))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *,
    with_bias: bool,
    **named: int,
) -> None:
    offset, mask = _as_read(offset, mask, grad_output, named)
    tensors = [input, offset, weight, bias if with_bias else None, mask]
    gradients = _gradients(grad_output, tensors, _modulated_settings(named), [True, True, True, with_bias, True])
    targets = [grad_input, grad_offset, grad_weight, *([grad_bias] if with_bias else []), grad_mask]
    for target, gradient in zip(targets, gradients, strict=True):
        _write_start(target, gradient)
