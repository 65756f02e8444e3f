"""RoI max pooling as `MaxRoiPool`."""

from collections.abc import Sequence

import numpy as np

from boxwood._integrations.onnx import rois
from boxwood._integrations.onnx.graph import (
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    Value,
    cast,
    constant,
    op,
    reshape,
    side,
    working_dtype,
)


def roi_pool(input: Value, boxes: Value, output_size: Sequence[Value], spatial_scale: float) -> Value:
    size, table = rois.check(output_size, spatial_scale), rois.read(boxes, input, spatial_scale)
    if input.dtype != DOUBLE:
        return table.finish(_pool(cast(input, FLOAT), table, size, spatial_scale), FLOAT, input)
    # onnxruntime pools only float32, which is enough to find where the maxima are.
    argmax = _argmax(input, table, size, spatial_scale)
    maxima = op.Where(argmax >= constant(0, INT64), _pick(input, table, argmax), constant(0, DOUBLE))
    return table.finish(maxima, DOUBLE, input)


def roi_pool_with_argmax(
    input: Value, boxes: Value, output_size: Sequence[Value], spatial_scale: float
) -> tuple[Value, Value]:
    """The results share no nodes, so the exporter drops those of the argmax when nothing reads it."""
    size, table = rois.check(output_size, spatial_scale), rois.read(boxes, input, spatial_scale)
    usable = op.Unsqueeze(table.usable, [1, 2, 3])
    argmax = op.Where(usable, _argmax(input, table, size, spatial_scale), constant(-1, INT64))
    return roi_pool(input, boxes, output_size, spatial_scale), cast(argmax, INT32)


def _pool(maps: Value, table: rois.Rois, size: Sequence[int], scale: float) -> Value:
    # ONNX does not say how corners are rounded, so they come whole.
    corners = rois.whole_pixels(table.scaled(scale, table.dtype))
    rows = op.Concat(op.Unsqueeze(cast(table.images, FLOAT), [1]), cast(corners, FLOAT), axis=1)
    return op.MaxRoiPool(maps, rows, pooled_shape=size)


def _argmax(input: Value, table: rois.Rois, size: Sequence[int], scale: float) -> Value:
    """Where in its plane each bin's first maximum lies, or -1 for an empty bin, from pooling the pixels' ranks."""
    dtype = working_dtype(input)
    pixels = side(input, 2) * side(input, 3)
    planes = reshape(cast(input, dtype), op.Shape(input, end=2), pixels)
    _, order = op.TopK(op.Where(op.IsNaN(planes), constant(-np.inf, dtype), planes), side(planes, 2), axis=2)
    _, ranks = op.TopK(order, side(order, 2), axis=2, largest=0)
    # Merits start at 1, since an empty bin gives 0.
    merits = cast(_pool(reshape(cast(pixels - ranks, FLOAT), op.Shape(input)), table, size, scale), INT64)
    zero = constant(0, INT64)
    is_filled = merits > zero
    return op.Where(is_filled, _pick(order, table, op.Where(is_filled, pixels - merits, zero)), constant(-1, INT64))


def _pick(planes: Value, table: rois.Rois, places: Value) -> Value:
    """Reads `[N, C, ...]` at `[K, C, rows, columns]` places, each within the plane of its image and channel."""
    channels = op.Squeeze(side(planes, 1))
    within_image = op.Range(constant(0, INT64), channels, constant(1, INT64))
    which = op.Unsqueeze(op.Unsqueeze(table.images * channels, [1]) + within_image, [2, 3])
    return op.Gather(op.Reshape(planes, [-1]), which * op.ReduceProd(op.Shape(planes, start=2)) + places)
