"""Our operators, behind the schemas of `torch.ops.torchvision`.

Compiled code trusts torchvision's meta kernels, which promise contiguous results. And either library's backward may
follow the other's forward, so auxiliary results have torchvision's values even where we never read them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import boxwood.ops  # noqa: F401 (registers the operators)
from boxwood._integrations.boxes import widened, with_whole_indices

_ours = torch.ops.boxwood
_LAST_FOUR = slice(-4, None)


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Any:
    return _ours.nms(boxes, scores, iou_threshold, None, None)


def _box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Any:
    """torchvision's result is float32 whatever the boxes, and has no gradient."""
    return _ours.box_iou_rotated(widened(boxes1.detach()), widened(boxes2.detach()), False).float()


def _roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *sampling: Any) -> Any:
    return _ours.roi_align(input, rois, (rows, columns), scale, *sampling).contiguous()


def _roi_align_backward(grad: Tensor, rois: Tensor, scale: float, _rows: int, _columns: int, *rest: Any) -> Any:
    *input_size, sampling_ratio, aligned = rest
    return _ours.roi_align_backward(grad, rois, input_size, False, scale, sampling_ratio, aligned)


def _roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> Any:
    output, argmax = _ours.roi_pool_with_argmax(input, rois, (rows, columns), scale)
    return output.contiguous(), argmax.contiguous()


def _roi_pool_backward(
    grad: Tensor, rois: Tensor, argmax: Tensor, scale: float, _rows: int, _columns: int, *input_size: int
) -> Any:
    return _ours.roi_pool_backward(grad, rois, argmax, input_size, False, scale)


def _with_channel_mapping(output: Tensor) -> tuple[Tensor, Tensor]:
    """Adds the input channel that each element was read from, which is its position within its box's row."""
    channels = torch.arange(output.shape[1:].numel(), dtype=torch.int32, device=output.device)
    return output.contiguous(), channels.view(output.shape[1:]).repeat(len(output), 1, 1, 1)


def _ps_roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, sampling_ratio: int) -> Any:
    return _with_channel_mapping(_ours.ps_roi_align(input, rois, (rows, columns), scale, sampling_ratio))


def _ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _mapping: Tensor, scale: float, _rows: int, _columns: int, *rest: int
) -> Any:
    sampling_ratio, *input_size = rest
    return _ours.ps_roi_align_backward(grad, rois, input_size, False, scale, sampling_ratio)


def _ps_roi_pool(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int) -> Any:
    return _with_channel_mapping(_ours.ps_roi_pool(input, rois, (rows, columns), scale))


def _ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, _mapping: Tensor, scale: float, _rows: int, _columns: int, *input_size: int
) -> Any:
    return _ours.ps_roi_pool_backward(grad, rois, input_size, False, scale)


def _convolution(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *rest: Any) -> list[Any]:
    """Our arguments, from torchvision's. Its numbers of groups repeat the shapes, and its bias has any shape."""
    stride, (vertical, horizontal), dilation, use_mask = rest[0:2], rest[2:4], rest[4:6], rest[8]
    padding, bias = (vertical, vertical, horizontal, horizontal), bias.flatten().to(input.dtype)
    return [input, offset, weight, bias, mask if use_mask else None, stride, padding, dilation]


def _deform_conv2d(*args: Any) -> Any:
    input, offset, weight, cast_bias, *rest = _convolution(*args)
    if torch.promote_types(input.dtype, (bias := args[4]).dtype) == input.dtype:
        return _ours.deform_conv2d(input, offset, weight, cast_bias, *rest).contiguous()
    # torchvision adds the bias last, so a wider one widens the result.
    return _ours.deform_conv2d(input, offset, weight, None, *rest).contiguous() + bias.reshape(-1, 1, 1)


def _deform_conv2d_backward(grad: Tensor, *args: Any) -> Any:
    grad, mask, bias, use_mask = grad.to(args[0].dtype), args[3], args[4], args[-1]
    gradients = _ours.deform_conv2d_backward(grad, *_convolution(*args), (True, True, True, True, use_mask))
    for_input, for_offset, for_weight, for_bias = gradients[:4]
    # An unused mask is a placeholder of any shape, which is still owed a gradient.
    for_mask = gradients[4] if use_mask else mask.new_zeros(mask.shape)
    return tuple(
        gradient.contiguous() for gradient in (for_input, for_weight, for_offset, for_mask, for_bias.view(bias.shape))
    )


def _pooling(kernel: Callable[..., Any], *, results: int = 1, shares_channels: bool = True) -> Callable[..., Any]:
    """Adds what torchvision's RoI operators also take: axes of size 1 after the boxes', and any call with no output."""

    def forward(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *rest: Any) -> Any:
        if input.ndim == 4 and rois.ndim > 1 and min(rows, columns) >= 0:
            bins = 1 if shares_channels else rows * columns
            channels, left_over = divmod(input.shape[1], bins) if bins else (0, 1)
            if not left_over and 0 in (shape := (len(rois), channels, rows, columns)):
                output = input[:0].reshape(shape).clone()  # Part of the graph, where this kernel has to record one.
                return output if results == 1 else (output, torch.empty_like(output, dtype=torch.int32))
        return kernel(input, _table(rois), scale, rows, columns, *rest)

    return forward


def _spreading(kernel: Callable[..., Any], input_size: slice) -> Callable[..., Any]:
    """The backward of `_pooling`. `input_size` says where that is among the arguments after the boxes."""

    def backward(grad: Tensor, rois: Tensor, *rest: Any) -> Any:
        return kernel(grad, _table(rois), *rest) if grad.numel() else grad.new_zeros(rest[input_size])

    return backward


def _table(rois: Tensor) -> Tensor:
    return with_whole_indices(rois.flatten(1)) if rois.ndim > 1 else rois


KERNELS: dict[str, Callable[..., Any]] = {
    "nms": _nms,
    "box_iou_rotated": _box_iou_rotated,
    "roi_align": _pooling(_roi_align),
    "_roi_align_backward": _spreading(_roi_align_backward, slice(-6, -2)),
    "roi_pool": _pooling(_roi_pool, results=2),
    "_roi_pool_backward": _spreading(_roi_pool_backward, _LAST_FOUR),
    "ps_roi_align": _pooling(_ps_roi_align, results=2, shares_channels=False),
    "_ps_roi_align_backward": _spreading(_ps_roi_align_backward, _LAST_FOUR),
    "ps_roi_pool": _pooling(_ps_roi_pool, results=2, shares_channels=False),
    "_ps_roi_pool_backward": _spreading(_ps_roi_pool_backward, _LAST_FOUR),
    "deform_conv2d": _deform_conv2d,
    "_deform_conv2d_backward": _deform_conv2d_backward,
}
"""By torchvision's name. The patch passes over any that the installed torchvision lacks."""
