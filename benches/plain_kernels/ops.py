"""Operators made of the plain kernels, for the input of the benchmark: contiguous, and computed in float32."""

from typing import Any

import torch
from torch import Tensor

from . import launcher


class _RoIAlignRotated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, rois: Tensor, bins: int, scale: float, ratio: int) -> Tensor:
        output = features.new_empty(len(rois), features.shape[1], bins, bins)
        ctx.shape, ctx.settings = features.shape, ([len(rois), *features.shape[1:], bins, bins, ratio], [scale])
        ctx.save_for_backward(rois)
        launcher.launch("plain_rotated_forward", output.numel(), [rois, features, output], *ctx.settings)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gradient = grad.new_zeros(ctx.shape)
        tensors = [*ctx.saved_tensors, grad.contiguous(), gradient]
        launcher.launch("plain_rotated_backward", grad.numel(), tensors, *ctx.settings)
        return gradient, None, None, None, None


def roi_align_rotated(input: Tensor, rois: Tensor, output_size: int, scale: float, sampling_ratio: int) -> Tensor:
    return _RoIAlignRotated.apply(input, rois, output_size, scale, sampling_ratio)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        images, _, heads, channels = value.shape
        output = value.new_empty(images, weights.shape[1], heads * channels)
        ctx.sizes = [*value.shape, weights.shape[1], *weights.shape[3:]]
        ctx.save_for_backward(value, levels, locations, weights)
        launcher.launch("plain_attention", output.numel(), [value, levels, locations, weights, output], ctx.sizes)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        value, _, locations, weights = inputs = ctx.saved_tensors
        gradients = torch.zeros_like(value), torch.empty_like(locations), torch.empty_like(weights)
        launcher.launch("plain_attention_backward", grad.numel(), [*inputs, grad.contiguous(), *gradients], ctx.sizes)
        return gradients[0], None, *gradients[1:]


def attention_levels(shapes: Tensor) -> Tensor:
    """Each level's height, width and first pixel, which a model works out once for all its layers."""
    areas = shapes.prod(1)
    return torch.column_stack([shapes, areas.cumsum(0) - areas]).int()


def ms_deform_attn(value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """For heads of 32 channels. A half `value` is widened, as the models that use such kernels do."""
    return _Attention.apply(value.float(), levels, locations, weights).to(value.dtype)


def box_iou_rotated(first: Tensor, second: Tensor) -> Tensor:
    result = first.new_empty(len(first), len(second))
    launcher.launch("plain_box_iou_rotated", result.numel(), [first, second, result], result.shape)
    return result


def nms_rotated(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """For up to 32,768 boxes."""
    count, words, order = len(boxes), -(-len(boxes) // 64), scores.argsort(descending=True, stable=True)
    bits, is_kept = order.new_empty(count, words), order.new_empty(count, dtype=torch.bool)
    launcher.launch("plain_nms_rotated_mask", 64 * words**2, [boxes[order], bits], [count], [threshold], block=64)
    launcher.launch("plain_nms_walk", 64, [bits, is_kept], [count], block=64)
    return order[is_kept]
