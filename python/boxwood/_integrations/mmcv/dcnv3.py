"""The module that stands in for InternImage's `DCNv3`. That is deformable attention on one level, around each pixel."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations import supplying
from boxwood._integrations.boxes import widened
from boxwood._integrations.host import row_beside


class _Settings(NamedTuple):
    """In the order in which they are passed."""

    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    groups: int
    group_channels: int
    offset_scale: float


def _along(side: int, kernel: int, stride: int, pad: int, dilation: int, scale: float, like: Tensor) -> Tensor:
    """For each output pixel and tap, where it samples without an offset. The taps are scaled about their middle."""
    span = dilation * (kernel - 1)
    pixels, taps = (
        torch.arange(count, dtype=like.dtype, device=like.device)
        for count in (max((side + 2 * pad - span - 1) // stride + 1, 0), kernel)
    )
    return (pixels * stride + span // 2 - pad)[:, None] + (taps * dilation - span // 2) * scale


def _positions(input: Tensor, offset: Tensor, mask: Tensor, given: _Settings, remove_center: int) -> Tensor:
    """`[N, pixels, groups, 1, taps, 2]`, as (x, y) in the input's pixels."""
    if input.ndim != 4 or input.shape[3] != given.groups * given.group_channels:
        raise refusal("input", f"shape [N, H, W, {given.groups * given.group_channels}]", list(input.shape))
    offset = widened(offset)
    scale = given.offset_scale
    ys = _along(input.shape[1], given.kernel_h, given.stride_h, given.pad_h, given.dilation_h, scale, offset)
    xs = _along(input.shape[2], given.kernel_w, given.stride_w, given.pad_w, given.dilation_w, scale, offset)
    # Taps go down each column of the kernel.
    grid = torch.stack(torch.broadcast_tensors(xs[None, :, :, None], ys[:, None, None, :]), -1).flatten(2, 3)
    if remove_center:
        center = given.kernel_w // 2 * given.kernel_h + given.kernel_h // 2
        grid = torch.cat([grid[:, :, :center], grid[:, :, center + 1 :]], 2)
    rows, columns, taps, _ = grid.shape
    for name, tensor, numbers in ("offset", offset, 2), ("mask", mask, 1):
        if tensor.shape != (shape := (len(input), rows, columns, given.groups * taps * numbers)):
            raise refusal(name, f"shape {list(shape)}", list(tensor.shape))
    offset = offset.reshape(len(input), rows * columns, given.groups, 1, taps, 2)
    return torch.add(grid.view(rows * columns, 1, 1, taps, 2), offset, alpha=scale)


def _sides(input: Tensor, like: Tensor) -> Tensor:
    return row_beside([input.shape[2], input.shape[1]], like, like.dtype)


def _value(input: Tensor, given: _Settings) -> Tensor:
    return torch.unflatten(input.flatten(1, 2), 2, (given.groups, given.group_channels))


def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *settings: Any) -> Tensor:
    """The settings end with a step, which we do not need, and from version 1.1 on with `remove_center`."""
    given, (_step, *remove_center) = _Settings(*settings[:11]), settings[11:]
    positions = _positions(input, offset, mask, given, any(remove_center))
    locations, weights = positions.add_(0.5).div_(_sides(input, positions)), mask.reshape(positions.shape[:-1])
    output = ops.ms_deform_attn(_value(input, given), [(input.shape[1], input.shape[2])], locations, weights)
    return output.reshape(*mask.shape[:3], input.shape[3])


def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *settings: Any) -> list[Tensor]:
    given, (grad, _step, *remove_center) = _Settings(*settings[:11]), settings[11:]
    positions = _positions(input, offset, mask, given, any(remove_center))
    sides = _sides(input, positions)
    # A new model samples exactly at pixels, where the slope differs on either side. The extension takes the one to the
    # right, and none at -1. Dividing by the side could round such a position to the left, so it is moved a hair.
    nudge = 1 + 2 * torch.finfo(positions.dtype).eps * (positions == positions.floor()).to(positions.dtype)
    locations = positions.masked_fill_(positions == -1, -2).add_(0.5).div_(sides).mul_(nudge)
    arguments = _value(input, given), None, locations, mask.reshape(positions.shape[:-1]), None
    for_input, for_locations, for_mask = torch.ops.boxwood.ms_deform_attn_backward(
        grad.flatten(1, 2), *arguments, [True, False, True, True], input.shape[1:3]
    )
    for_offset = for_locations.mul_(given.offset_scale / sides).to(offset.dtype)
    return [for_input.reshape(input.shape), for_offset.reshape(offset.shape), for_mask.reshape(mask.shape)]


def fill(module: ModuleType) -> None:
    supplying.fill("mmcv", module, {"dcnv3_forward": dcnv3_forward, "dcnv3_backward": dcnv3_backward})
    # InternImage asks for the version of the installed distribution.
    if (folder := str(Path(__file__).with_name("metadata"))) not in sys.path:
        sys.path.append(folder)
    if resources := sys.modules.get("pkg_resources"):
        resources.working_set.add_entry(folder)
