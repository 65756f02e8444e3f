"""RoIAlign as `RoiAlign`: one node, or one for each level of a pyramid."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx import rois
from boxwood._integrations.onnx.graph import (
    INT64,
    DataType,
    Value,
    argsort,
    cast,
    columns,
    constant,
    fixed,
    op,
    rows_where,
    working_dtype,
)


def roi_align(
    input: Value, boxes: Value, output_size: Sequence[Value], spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Value:
    size = rois.check(output_size, spatial_scale, sampling_ratio)
    table, dtype = rois.read(boxes, input, spatial_scale), working_dtype(input)
    corners = table.scaled(spatial_scale, dtype)
    pooled = rois.align(cast(input, dtype), table.images, corners, size, sampling_ratio, aligned)
    return table.finish(pooled, dtype, input)


def multi_scale_roi_align(
    features: Sequence[Value],
    boxes: Value,
    output_size: Sequence[Value],
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    canonical_scale: float,
    canonical_level: int,
) -> Value:
    size = fixed("output_size", output_size)
    # Tracing ran no kernel, so nothing has checked the settings yet.
    settings = spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level
    boxwood.numpy.multi_scale_roi_align([np.zeros((1, 1, 1, 1))] * len(features), np.zeros((0, 5)), size, *settings)

    table, dtype = rois.read(boxes, features[0], spatial_scales[0]), working_dtype(*features)
    x1, y1, x2, y2 = (columns(table.corners, [column]) for column in range(4))
    limits = [_least_area(*pair, canonical_scale, canonical_level, table.dtype) for pair in pairwise(spatial_scales)]
    # Every area reaches the first limit, so this counts levels from 1, also where there is only one.
    reached = (x2 - x1) * (y2 - y1) >= constant([-math.inf, *limits], table.dtype)
    levels = op.ReduceSum(cast(reached, INT64), [1], keepdims=0)
    rows_by_level, crops = [], []
    for level, (maps, scale) in enumerate(zip(features, spatial_scales, strict=True), 1):
        rows = rows_where(op.Equal(levels, constant(level, INT64)))
        images, corners = op.Gather(table.images, rows), op.Gather(table.scaled(scale, dtype), rows)
        rows_by_level.append(rows)
        crops.append(rois.align(cast(maps, dtype), images, corners, size, sampling_ratio, aligned))
    places = argsort(op.Concat(*rows_by_level, axis=0), INT64)
    return table.finish(op.Gather(op.Concat(*crops, axis=0), places), dtype, features[0])


def _least_area(finer: float, coarser: float, canonical_scale: float, canonical_level: int, dtype: DataType) -> float:
    """The area at which a box moves to the coarser of two scales, as in `rust_src/ops/roi/pyramid.rs`.

    Comparing areas keeps the runtime's logarithm, and its rounding, out of the choice.
    """
    real, integer = dtype.numpy().type, np.dtype(f"i{dtype.numpy().itemsize}").type
    midway = -(math.log2(finer) + math.log2(coarser)) / 2

    def moves(bits: int) -> bool:
        with np.errstate(divide="ignore", over="ignore"):
            octaves = real(np.log2(float(np.sqrt(integer(bits).view(real)) / real(canonical_scale))))
        return float(np.floor(real(canonical_level) + octaves + real(1e-6))) > midway

    # Positive floats are ordered as their bits are.
    return float(integer(bisect_left(range(real(math.inf).view(integer)), True, key=moves)).view(real))
