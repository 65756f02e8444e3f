"""Letterboxing, as an interpolation of each frame in floats."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from boxwood._decompositions.precision import working_dtype


def letterbox(
    images: list[Tensor], size: Sequence[int], fill: Sequence[float], mean: Sequence[float], std: Sequence[float]
) -> Tensor:
    inputs = []
    for each in images:
        maps = (each if each.ndim == 4 else each[None]).detach().permute(0, 3, 1, 2).to(working_dtype(each))
        scale = min(size[0] / maps.shape[2], size[1] / maps.shape[3])
        rows, columns = (max(round(side * scale), 1) for side in maps.shape[2:])
        top, left = (size[0] - rows) // 2, (size[1] - columns) // 2
        borders = left, size[1] - columns - left, top, size[0] - rows - top
        fills, means, stds = (
            torch.cat([maps.new_full((1, 1, 1), value) for value in values]) for values in (fill, mean, std)
        )
        inner = pad(interpolate(maps, (rows, columns), mode="bilinear"), borders)
        is_inner = pad(maps.new_ones(rows, columns, dtype=torch.bool), borders)
        inputs.append(((inner.where(is_inner, fills) - means) / stds).float())
    return torch.cat(inputs).contiguous()
