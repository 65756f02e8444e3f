"""Deformable attention as gathers, so that the levels' sizes can stay in a tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions import bilinear
from boxwood._decompositions.precision import working_dtype


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor | None,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: Sequence[int] | None,
    listed_shapes: Sequence[int] | None = None,
) -> Tensor:
    """Shapes that do not fit the value give NaN, as on a GPU."""
    dtype = working_dtype(value, sampling_locations, attention_weights)
    images, pixels, heads, channels = value.shape
    if points_per_level is None:
        points_per_level = [attention_weights.shape[4]] * attention_weights.shape[3]
        sampling_locations, attention_weights = sampling_locations.flatten(3, 4), attention_weights.flatten(3, 4)
    queries, points = attention_weights.shape[1], attention_weights.shape[3]

    if spatial_shapes is None:
        # `torch.tensor` would fix symbolic sizes to their present values.
        sides = [torch.full([], side, dtype=torch.int64, device=value.device) for side in listed_shapes or ()]
        spatial_shapes = torch.stack(sides).view(-1, 2)
    shapes = spatial_shapes.to(value.device, torch.int64)
    areas = shapes[:, 0] * shapes[:, 1]
    fits = ((shapes > 0) & (shapes <= pixels)).all() & (areas.sum() == pixels)
    levels = torch.cat([torch.where(fits, shapes, 0), (areas.cumsum(0) - areas)[:, None]], 1)
    of_points = torch.cat([levels[level].expand(count, 3) for level, count in enumerate(points_per_level)])
    height, width, start = of_points.repeat(queries, 1).unbind(1)

    x, y = sampling_locations.to(dtype).transpose(1, 2).reshape(images * heads, queries * points, 2).unbind(2)
    maps = value.to(dtype).permute(0, 2, 3, 1).flatten(0, 1)
    samples = bilinear.sample(maps, y * height - 0.5, x * width - 0.5, height, width, start)
    weights = attention_weights.to(dtype).transpose(1, 2)[:, :, None]
    sums = (samples.reshape(images, heads, channels, queries, points) * weights).sum(4)
    return torch.where(fits, sums.flatten(1, 2).transpose(1, 2), torch.nan).to(value.dtype).contiguous()
