"""Deformable attention as models compute it without a kernel: one `grid_sample` for each level."""

from collections.abc import Sequence

import torch
from torch import Tensor


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: Sequence[int] | None = None,
) -> Tensor:
    shapes = torch.as_tensor(spatial_shapes).tolist()
    if points_per_level is None:
        points_per_level = [attention_weights.shape[4]] * len(shapes)
        sampling_locations, attention_weights = sampling_locations.flatten(3, 4), attention_weights.flatten(3, 4)
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in shapes], 2)
    grids = (2 * sampling_locations - 1).transpose(1, 2).flatten(0, 1).split(list(points_per_level), 2)
    samples = [
        torch.nn.functional.grid_sample(level.unflatten(2, shape).contiguous(), grid, align_corners=False)
        for level, shape, grid in zip(maps, shapes, grids, strict=True)
    ]
    sums = (torch.cat(samples, 3) * attention_weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
    return sums.unflatten(0, (len(value), value.shape[2])).permute(0, 3, 1, 2).flatten(2).contiguous()
