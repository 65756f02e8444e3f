"""Deformable convolution."""

import math
from collections.abc import Sequence
from typing import Optional

import torch
from torch import Tensor, nn

from boxwood import _arguments, _shapes
from boxwood._decompositions.deform_conv2d import deform_conv2d as decomposition
from boxwood._errors import refusal
from boxwood._torch import fx, pairs, tensors
from boxwood._torch.nesting import Arguments
from boxwood._torch.nonlinear import Nonlinear
from boxwood._torch.pairs import Pair


def _fake(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    tensors.expect_features("input", input)
    return tensors.like(
        input, _shapes.deform_conv2d(input.shape, offset.shape, weight.shape, stride, padding, dilation)
    )


def _autocast(input: Tensor, offset: Tensor, weight: Tensor, *others: object) -> Arguments:
    """A weight of the features' half type lets a GPU multiply on its tensor cores."""
    if input.dtype in (torch.float16, torch.bfloat16) and weight.dtype in tensors.FLOATS:
        weight = weight.to(input.dtype)
    return input, offset, weight, *others


_deform_conv2d = Nonlinear(
    name="deform_conv2d",
    fake=_fake,
    decomposition=decomposition,
    autocast=_autocast,
).forward


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair | str = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are each shifted by an offset, and sampled bilinearly with zeros outside the map.

    The number of weight groups follows from `weight`, and the number G of offset groups from `offset`.

    Args:
        input: `[N, C, H, W]`.
        offset: `[N, G * kh * kw * 2, out_h, out_w]`: a shift down, then one to the right, for each tap.
        weight: `[O, C / groups, kh, kw]`.
        bias: `[O]`.
        stride: As for `conv2d`.
        padding: As for `conv2d`, `"same"` and `"valid"` included.
        dilation: As for `conv2d`.
        mask: `[N, G * kh * kw, out_h, out_w]`: a factor for each tap, which makes this version 2.

    Returns:
        `[N, O, out_h, out_w]`, with the dtype and the memory format of `input`.
    """
    if torch.jit.is_scripting():
        steps, gaps = pairs.read("stride", stride), pairs.read("dilation", dilation)
        if isinstance(padding, str):
            assert padding == "valid" or (padding == "same" and steps == [1, 1]), (
                'padding: "valid", or "same" at stride 1'
            )
            sides = _shapes.same_padding(list(weight.shape), gaps) if padding == "same" else [0, 0, 0, 0]
        else:
            ends = pairs.read("padding", padding)
            sides = [ends[0], ends[0], ends[1], ends[1]]
    else:
        if fx.is_traced(input, offset, weight, bias, mask):
            return fx.record(deform_conv2d, locals())
        tensors.expect("input", input)
        tensors.expect("offset", offset)
        tensors.expect("weight", weight)
        tensors.expect_optional("bias", bias)
        tensors.expect_optional("mask", mask)
        steps, sides, gaps = _arguments.deform_conv2d(weight.shape, stride, padding, dilation)
    return _deform_conv2d(input, offset, weight, bias, mask, steps, sides, gaps)


class DeformConv2d(nn.Module):
    """`deform_conv2d` with its own weight and bias, which are shaped and initialised like those of `nn.Conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        counts = {"groups": groups, "in_channels": in_channels, "out_channels": out_channels}
        self.groups, self.in_channels, self.out_channels = (_arguments.whole(*count) for count in counts.items())
        for name in counts:
            if getattr(self, name) < 1 or getattr(self, name) % self.groups:
                expected = "1 or more" if name == "groups" else f"a positive multiple of groups, {groups}"
                raise refusal(name, expected, counts[name])
        self.kernel_size = _arguments.pair("kernel_size", kernel_size)
        if min(self.kernel_size) < 1:
            raise refusal("kernel_size", "1 or more", kernel_size)
        self.stride = _arguments.pair("stride", stride)
        self.padding = padding if isinstance(padding, str) else _arguments.pair("padding", padding)
        self.dilation = _arguments.pair("dilation", dilation)
        self.weight = nn.Parameter(torch.empty(self.out_channels, self.in_channels // self.groups, *self.kernel_size))
        # mmcv has `deform_groups` in this position, which must not pass for a flag.
        bias = bias is not None and _arguments.flag("bias", bias)
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if bias else self.register_parameter("bias", None)  # type: ignore[func-returns-value]
        _shapes.check_convolution(*_arguments.deform_conv2d(self.weight.shape, stride, padding, dilation))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
            nn.init.uniform_(self.bias, -bound, bound)

    # torch 2.9 cannot pickle an fx trace that has `|` in an annotation.
    def forward(self, input: Tensor, offset: Tensor, mask: Optional[Tensor] = None) -> Tensor:  # noqa: UP045
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)

    def extra_repr(self) -> str:
        settings = (
            f"{name}={getattr(self, name)!r}" for name in ("kernel_size", "stride", "padding", "dilation", "groups")
        )
        return f"{self.in_channels}, {self.out_channels}, {', '.join(settings)}, bias={self.bias is not None}"
