"""The position-sensitive operators as one `RoiAlign`, in which each bin is a box, on an image of its own channels.

Along each axis the bins are a pair of `[K, bins]` tensors: where they start and where they end, in pixels.
"""

from collections.abc import Sequence

import numpy as np

from boxwood._integrations.onnx import rois
from boxwood._integrations.onnx.graph import (
    INT64,
    DataType,
    Value,
    cast,
    columns,
    constant,
    op,
    reshape,
    side,
    working_dtype,
)


def ps_roi_align(
    input: Value, boxes: Value, output_size: Sequence[Value], spatial_scale: float, sampling_ratio: int
) -> Value:
    size, table = rois.check(output_size, spatial_scale, sampling_ratio), rois.read(boxes, input, spatial_scale)
    dtype = working_dtype(input)
    corners = table.scaled(spatial_scale, dtype)
    down = _equal_parts(columns(corners, [1]), columns(corners, [3]), size[0], sampling_ratio <= 0, dtype)
    across = _equal_parts(columns(corners, [0]), columns(corners, [2]), size[1], sampling_ratio <= 0, dtype)
    return _pool_bins(input, table, down, across, size, sampling_ratio)


def ps_roi_pool(input: Value, boxes: Value, output_size: Sequence[Value], spatial_scale: float) -> Value:
    """Adaptive samples of a bin with whole edges fall on the centres of its pixels, one on each."""
    size, table = rois.check(output_size, spatial_scale), rois.read(boxes, input, spatial_scale)
    corners = rois.whole_pixels(table.scaled(spatial_scale, table.dtype))
    down = _whole_parts(columns(corners, [1]), columns(corners, [3]), size[0], side(input, 2), table.dtype)
    across = _whole_parts(columns(corners, [0]), columns(corners, [2]), size[1], side(input, 3), table.dtype)
    return _pool_bins(input, table, down, across, size, 0)


def _equal_parts(start: Value, end: Value, bins: int, adaptive: bool, dtype: DataType) -> tuple[Value, Value]:
    half = constant(0.5, dtype)
    bin_size = ((end - half) - (start - half)) / constant(bins, dtype)
    starts = start + constant(np.arange(bins), dtype) * bin_size
    ends = starts + bin_size
    if adaptive:
        # The node counts a bin's samples from its rounded edges. If that would add or lose one, the end gives way.
        missing = op.Sign(op.Ceil(bin_size) - op.Ceil((ends - half) - (starts - half)))
        step = (op.Max(op.Abs(starts), op.Abs(ends)) + half) * constant(2 * np.finfo(dtype.numpy()).eps, dtype)
        ends = ends + missing * step
    return starts, ends


def _whole_parts(start: Value, end: Value, bins: int, length: Value, dtype: DataType) -> tuple[Value, Value]:
    one = constant(1, dtype)
    bin_size = op.Max(end - start, one) / constant(bins, dtype)
    starts = start + op.Floor(constant(np.arange(bins), dtype) * bin_size)
    ends = start + op.Ceil(constant(np.arange(bins) + 1, dtype) * bin_size)
    zero, last = constant(0, dtype), cast(length, dtype) - one
    return op.Min(op.Max(starts, zero), last), op.Min(op.Max(ends, zero), last)


def _pool_bins(
    input: Value,
    table: rois.Rois,
    down: tuple[Value, Value],
    across: tuple[Value, Value],
    size: Sequence[int],
    sampling_ratio: int,
) -> Value:
    dtype, bins = working_dtype(input), size[0] * size[1]
    count, batch, map_size = side(table.images, 0), side(input, 0), op.Shape(input, start=2)
    channels = side(input, 1) / constant(bins, INT64)
    by_bin = op.Transpose(reshape(cast(input, dtype), batch, channels, [bins], map_size), perm=[0, 2, 1, 3, 4])
    maps = reshape(by_bin, batch * constant(bins, INT64), channels, map_size)
    images = op.Unsqueeze(table.images * constant(bins, INT64), [1]) + constant(np.arange(bins), INT64)

    row, column = (indices.tolist() for indices in np.divmod(np.arange(bins), size[1]))
    edges = columns(across[0], column), columns(down[0], row), columns(across[1], column), columns(down[1], row)
    corners = cast(op.Concat(*(op.Reshape(edge, [-1, 1]) for edge in edges), axis=1), dtype)
    pooled = rois.align(maps, op.Reshape(images, [-1]), corners, (1, 1), sampling_ratio, aligned=True)
    return table.finish(op.Transpose(reshape(pooled, count, list(size), channels), perm=[0, 3, 1, 2]), dtype, input)
