"""Multi-scale deformable attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions.ms_deform_attn import ms_deform_attn as decomposition
from boxwood._torch import fx, tensors
from boxwood._torch.nonlinear import Nonlinear


def _fake(
    value: Tensor,
    spatial_shapes: Tensor | None,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: Sequence[int] | None,
    listed_shapes: Sequence[int] | None,
) -> Tensor:
    tensors.expect_features("value", value)
    return value.new_empty(*_shapes.ms_deform_attn(value.shape, sampling_locations.shape))


_ms_deform_attn = Nonlinear(
    name="ms_deform_attn",
    fake=_fake,
    decomposition=decomposition,
    may_be_on_cpu=["spatial_shapes"],
).forward


def _sides(spatial_shapes: list[tuple[int, int]]) -> list[int]:
    if not torch.jit.is_scripting():
        spatial_shapes = _arguments.spatial_shapes(spatial_shapes)
    sides: list[int] = []
    for height, width in spatial_shapes:
        sides += [height, width]
    return sides


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor | list[tuple[int, int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: list[int] | None = None,
) -> Tensor:
    """For each query and head, a weighted sum of bilinear samples from several maps.

    It samples as `grid_sample` does with zero padding and `align_corners=False`.

    Args:
        value: `[B, S, heads, D]`: the pixels of all levels, each level row by row.
        spatial_shapes: `[L, 2]` integers or a list of pairs, as (height, width). The areas add up to S.
        sampling_locations: `[B, Q, heads, L, P, 2]`, as (x, y). 0 and 1 are the outer edges of a level.
        attention_weights: `[B, Q, heads, L, P]`, used as given.
        points_per_level: If given, the L and P axes are one axis of `sum(points_per_level)`.

    Returns:
        `[B, Q, heads * D]`, with the dtype of `value`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(value, sampling_locations, attention_weights):
            return fx.record(ms_deform_attn, locals())
        tensors.expect("value", value)
        tensors.expect("sampling_locations", sampling_locations)
        tensors.expect("attention_weights", attention_weights)
        points_per_level = _arguments.points_per_level(points_per_level)
    if isinstance(spatial_shapes, Tensor):
        return _ms_deform_attn(value, spatial_shapes, sampling_locations, attention_weights, points_per_level, None)
    return _ms_deform_attn(value, None, sampling_locations, attention_weights, points_per_level, _sides(spatial_shapes))
