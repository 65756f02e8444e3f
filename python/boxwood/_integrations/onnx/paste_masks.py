"""Pasting as two `GatherElements` along each axis. `GridSample` would need a float32 position for every pixel."""

import math
from collections.abc import Sequence
from functools import partial

from boxwood import _arguments
from boxwood._integrations.onnx.graph import (
    DOUBLE,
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

_double = partial(constant, dtype=DOUBLE)


def paste_masks(
    masks: Value, boxes: Value, clip: Value | None, image_size: Sequence[Value], threshold: float | None, padding: str
) -> Value:
    threshold, padding = _arguments.paste_masks(threshold, padding)
    dtype = working_dtype(masks)
    values = op.Squeeze(cast(masks, dtype), [1]) if len(masks.shape) == 4 else cast(masks, dtype)
    corners, windows = cast(boxes, DOUBLE), []
    cutting = ([] if clip is None else [cast(clip, DOUBLE)]) + ([corners] if padding == "border" else [])
    for axis in (0, 1):
        size = image_size[1 - axis]
        pixels = _double(size) if isinstance(size, int) else op.Cast(reshape(size, []), to=DOUBLE)
        centres, cells = op.Range(_double(0.5), pixels, _double(1)), op.Cast(side(values, 2), to=DOUBLE)
        start = columns(corners, [axis])
        length = columns(corners, [axis + 2]) - start
        window = op.And(op.Greater(length, _double(0)), op.Less(length, _double(math.inf)))
        for table in cutting:
            edges = columns(table, [axis]), columns(table, [axis + 2])
            window = op.And(window, op.And(op.GreaterOrEqual(centres, edges[0]), op.Less(centres, edges[1])))
        least, most = (_double(0), cells - _double(1)) if padding == "border" else (_double(-1), cells)
        positions = op.Min(op.Max((centres - start) * (cells / length) - _double(0.5), least), most)
        values = _along_rows(values, op.Where(window, positions, _double(-1)), cells - _double(1), dtype)
        values = op.Transpose(values, perm=[0, 2, 1])
        windows.append(op.Unsqueeze(window, [1 + axis]))
    if threshold is None:
        return op.Cast(values, to=masks.dtype)
    return op.And(op.Greater(values, constant(threshold, dtype)), op.And(*windows))


def _along_rows(values: Value, positions: Value, last_cell: Value, dtype: DataType) -> Value:
    """Samples each row of `[N, rows, cells]` at its `[N, pixels]` positions. A cell with no weight has no effect."""
    shape = op.Concat(side(values, 0), side(values, 1), side(positions, 1), axis=0)
    positions = op.Unsqueeze(positions, [1])
    first = op.Floor(positions)

    def term(cells: Value, weights: Value) -> Value:
        nearest = op.Min(op.Max(cells, _double(0)), last_cell)
        taken = op.GatherElements(values, op.Expand(op.Cast(nearest, to=INT64), shape), axis=2)
        counts = op.And(op.Equal(nearest, cells), op.Greater(weights, _double(0)))
        return op.Where(counts, taken * op.Cast(weights, to=dtype), constant(0, dtype))

    return term(first, _double(1) - (positions - first)) + term(first + _double(1), positions - first)
