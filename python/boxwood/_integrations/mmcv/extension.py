"""The module that stands in for `mmcv._ext`.

Its functions have the parameters of mmcv's, whose Python side passes scalars by name and makes most results' tensors.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from boxwood._integrations import supplying
from boxwood._integrations.mmcv import (
    attention,
    convolution,
    focal_loss,
    masked_convolution,
    overlap,
    pooling,
    suppression,
)
from boxwood._native import VERSION


def get_compiler_version() -> str:
    return f"none (boxwood {VERSION})"


def get_compiling_cuda_version() -> str:
    return "not available"


_FUNCTIONS: list[Callable[..., object]] = [
    suppression.nms,
    suppression.softnms,
    suppression.nms_match,
    suppression.nms_rotated,
    overlap.bbox_overlaps,
    overlap.box_iou_rotated,
    pooling.roi_align_forward,
    pooling.roi_align_backward,
    pooling.roi_align_rotated_forward,
    pooling.roi_align_rotated_backward,
    pooling.roi_pool_forward,
    pooling.roi_pool_backward,
    convolution.deform_conv_forward,
    convolution.deform_conv_backward_input,
    convolution.deform_conv_backward_parameters,
    convolution.modulated_deform_conv_forward,
    convolution.modulated_deform_conv_backward,
    attention.ms_deform_attn_forward,
    attention.ms_deform_attn_backward,
    focal_loss.sigmoid_focal_loss_forward,
    focal_loss.sigmoid_focal_loss_backward,
    focal_loss.softmax_focal_loss_forward,
    focal_loss.softmax_focal_loss_backward,
    masked_convolution.masked_im2col_forward,
    masked_convolution.masked_col2im_forward,
    get_compiler_version,
    get_compiling_cuda_version,
]


def fill(module: ModuleType) -> None:
    supplying.fill("mmcv", module, {function.__name__: function for function in _FUNCTIONS})
    vars(module).update(__getattr__=_missing)


def _missing(name: str) -> Callable[..., NoReturn]:
    """`import mmcv.ops` asserts that over a hundred functions exist, so those that we lack fail only when called."""
    if name.startswith("_"):
        raise AttributeError(f"module 'mmcv._ext' has no attribute {name!r}")

    def fail(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"boxwood does not supply mmcv._ext.{name}. It needs a compiled mmcv.")

    return fail
