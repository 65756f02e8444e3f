"""Deformable attention, as mmcv calls it and as the extensions that research repositories ship have it.

Every caller lays the levels end to end, as our operator expects, so `value_level_start_index` is not read.
"""

from types import ModuleType

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.mmcv import gpu


def fill(module: ModuleType) -> None:
    """Makes `MultiScaleDeformableAttention` or `groundingdino._C`."""
    functions = {"ms_deform_attn_forward": ms_deform_attn_forward, "ms_deform_attn_backward": _gradients}
    vars(module).update(functions, __all__=list(functions))


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    gpu.warn_if_used(value)
    return ops.ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights)


def _gradients(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    """Of the value, the locations and the weights."""
    tensors = value, value_spatial_shapes, sampling_locations, attention_weights
    return list(torch.ops.boxwood.ms_deform_attn_backward(grad_output, *tensors, None, [True, False, True, True]))


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    """mmcv's form, which fills tensors where the others return them."""
    inputs = value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights
    targets = grad_value, grad_sampling_loc, grad_attn_weight
    for target, gradient in zip(targets, _gradients(*inputs, grad_output, im2col_step), strict=True):
        target.copy_(gradient)
