"""detectron2's deformable convolutions."""

from typing import Any

from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations import supplying
from boxwood._integrations.mmcv import convolution as kernels
from boxwood._integrations.replacing.row import Function


def _modulated(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    # Our operator infers both numbers of groups from the shapes.
    for name, tensor, channels in [
        ("input", input, groups * weight.shape[1]),
        ("offset", offset, 2 * deformable_groups * weight.shape[2] * weight.shape[3]),
    ]:
        if tensor.shape[1:2] != (channels,):
            raise refusal(name, f"{channels} channels, for this weight and these groups", f"shape {list(tensor.shape)}")
    return ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask).contiguous()


def _plain(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    return _modulated(input, offset, None, weight, None, stride, padding, dilation, groups, deformable_groups)


deform_conv = supplying.counted("detectron2", "detectron2.layers.deform_conv", _plain)
modulated_deform_conv = supplying.counted("detectron2", "detectron2.layers.modulated_deform_conv", _modulated)


def _by_position(kernel: Function, names: str) -> Function:
    """The extension's functions are mmcv's, except that the settings after the tensors have no names."""
    listed = names.split()

    def call(*args: Any) -> None:
        kernel(*args[: -len(listed)], **dict(zip(listed, args[-len(listed) :], strict=True)))

    return call


_PLAIN = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_MODULATED = "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group deformable_group with_bias"

KERNELS = {
    "deform_conv_forward": _by_position(kernels.deform_conv_forward, f"{_PLAIN} im2col_step"),
    "deform_conv_backward_input": _by_position(kernels.deform_conv_backward_input, f"{_PLAIN} im2col_step"),
    "deform_conv_backward_filter": _by_position(kernels.deform_conv_backward_parameters, f"{_PLAIN} scale im2col_step"),
    "modulated_deform_conv_forward": _by_position(kernels.modulated_deform_conv_forward, _MODULATED),
    "modulated_deform_conv_backward": _by_position(kernels.modulated_deform_conv_backward, _MODULATED),
}
