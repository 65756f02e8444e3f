"""Deformable attention, as mmcv calls it and as the extensions that research repositories ship have it."""

from types import ModuleType

import torch
from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations import supplying


def fill(module: ModuleType) -> None:
    """Makes `MultiScaleDeformableAttention` or `groundingdino._C`."""
    supplying.fill(
        "mmcv", module, {"ms_deform_attn_forward": ms_deform_attn_forward, "ms_deform_attn_backward": _gradients}
    )


def _end_to_end(value: Tensor, shapes: Tensor, starts: Tensor) -> tuple[Tensor, Tensor] | None:
    """The pixels of `value` that lay the levels end to end, as our operator takes them, and the shapes for those.

    None if they lie so already. Finding that out would wait for a GPU, so there and in a graph they are always
    gathered. Their number must then be known without reading the shapes, and what is left over makes a last level.
    """
    if starts.shape != shapes.shape[:1]:
        raise refusal("level_start_index", f"a start for each of {len(shapes)} levels", f"shape {list(starts.shape)}")
    pixels, areas = value.shape[1], shapes[:, 0] * shapes[:, 1]
    ends, count = areas.cumsum(0), pixels + 1
    if shapes.is_cpu and starts.is_cpu and not torch.compiler.is_compiling():
        if ends[-1] == pixels and torch.equal(starts.long(), ends - areas):
            return None
        if starts.min() < 0 or (starts + areas).max() > pixels:
            expected = f"levels within the {pixels} pixels of value"
            raise refusal("level_start_index", expected, f"{starts.tolist()} for spatial_shapes {shapes.tolist()}")
        count = int(ends[-1]) + 1
    places = torch.arange(count, device=shapes.device)
    levels = (places[:, None] >= ends[:-1]).sum(1)
    sources = (places + (starts.to(shapes.device) - ends + areas)[levels]).clamp(0, pixels - 1)
    left_over = torch.stack([count - ends[-1:], torch.ones_like(ends[-1:])], 1)
    return sources.to(value.device, non_blocking=True), torch.cat([shapes, left_over])


def _gathered(
    value: Tensor, sources: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, list[int]]:
    """Our operator's arguments. The last level has no points."""
    points = [weights.shape[4]] * weights.shape[3] + [0]
    return value.index_select(1, sources), shapes, locations.flatten(3, 4), weights.flatten(3, 4), points


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    if laid := _end_to_end(value, value_spatial_shapes, value_level_start_index):
        return ops.ms_deform_attn(*_gathered(value, *laid, sampling_locations, attention_weights))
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
    backward, wanted = torch.ops.boxwood.ms_deform_attn_backward, [True, False, True, True]
    if laid := _end_to_end(value, value_spatial_shapes, value_level_start_index):
        gathered = _gathered(value, *laid, sampling_locations, attention_weights)
        for_pixels, for_locations, for_weights = backward(grad_output, *gathered, wanted)
        for_value = torch.zeros_like(value).index_add_(1, laid[0], for_pixels)
        return [for_value, for_locations.reshape_as(sampling_locations), for_weights.reshape_as(attention_weights)]
    return list(backward(grad_output, value, value_spatial_shapes, sampling_locations, attention_weights, None, wanted))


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
