"""RoIAlign: on one map, position-sensitive, and on a pyramid."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from boxwood._decompositions import bins, rois, separable
from boxwood._decompositions.bins import Sampling
from boxwood._decompositions.precision import wide, working_dtype

_LARGEST_GATHERED_RATIO = 4


def pool(planes: Tensor, table: rois.Rois, size: Sequence[int], scale: float, sampling: Sampling) -> Tensor:
    down = bins.sampled(table.down, scale, planes.shape[4], size[0], sampling, planes.dtype)
    across = bins.sampled(table.across, scale, planes.shape[5], size[1], sampling, planes.dtype)
    weigh = separable.by_gathering if 0 < sampling.ratio <= _LARGEST_GATHERED_RATIO else separable.by_products
    return weigh(planes, table.images, down, across)


def roi_align(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    table, planes = rois.read(boxes, input), separable.shared(input.to(working_dtype(input)))
    return table.finish(pool(planes, table, output_size, spatial_scale, Sampling(sampling_ratio, aligned)), input)


def ps_roi_align(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float, sampling_ratio: int
) -> Tensor:
    table, planes = rois.read(boxes, input), separable.position_sensitive(input.to(working_dtype(input)), *output_size)
    return table.finish(pool(planes, table, output_size, spatial_scale, Sampling(sampling_ratio, aligned=True)), input)


def multi_scale_roi_align(
    features: Sequence[Tensor],
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    """Pools every box from every level, since the number on each would be a shape that depends on data."""
    table, dtype = rois.read(boxes, features[0]), working_dtype(*features)
    area = (table.down[:, 1] - table.down[:, 0]) * (table.across[:, 1] - table.across[:, 0])
    wanted = wide((canonical_level + bins.divide(area.sqrt(), canonical_scale).log2() + 1e-6).floor())
    levels = (
        pool(separable.shared(level.to(dtype)), table, output_size, scale, Sampling(sampling_ratio, aligned))
        for level, scale in zip(features, spatial_scales, strict=True)
    )
    pooled = next(levels)
    for level, (finer, scale) in zip(levels, pairwise(spatial_scales), strict=True):
        midway = -(math.log2(finer) + math.log2(scale)) / 2
        pooled = torch.where(wanted[:, None, None, None] > midway, level, pooled)
    return table.finish(pooled, features[0])
