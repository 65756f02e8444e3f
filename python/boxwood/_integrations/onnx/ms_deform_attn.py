"""Deformable attention as a `GridSample` for each level, with the heads folded into the batch."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import onnxscript.evaluator

from boxwood._errors import refusal
from boxwood._integrations.onnx.graph import INT64, Value, cast, constant, fixed, op, reshape, side, working_dtype


def ms_deform_attn(
    value: Value,
    spatial_shapes: Value | None,
    sampling_locations: Value,
    attention_weights: Value,
    points_per_level: Sequence[Value] | None,
    listed_shapes: Sequence[Value] = (),
) -> Value:
    if spatial_shapes is None:
        sides = [constant([each], INT64) if isinstance(each, int) else reshape(each, [1]) for each in listed_shapes]
        levels, shapes = len(sides) // 2, reshape(op.Concat(*sides, axis=0), [len(sides) // 2, 2])
    else:
        (levels,), shapes = fixed("the number of levels", spatial_shapes.shape[:1]), cast(spatial_shapes, INT64)
    if points_per_level is None:
        weighted_levels, points = fixed("attention_weights' levels and points", attention_weights.shape[3:])
        counts = [points] * weighted_levels
    else:
        counts = fixed("points_per_level", points_per_level)
    if len(counts) != levels:
        raise refusal("spatial_shapes", f"{len(counts)} levels, as the points have", str(levels))

    dtype = working_dtype(value, sampling_locations, attention_weights)
    images, pixels, heads, channels = (side(value, axis) for axis in range(4))
    queries, planes = side(attention_weights, 1), op.Mul(images, heads)

    def by_head(tensor: Value, width: int) -> Value:
        flat = reshape(cast(tensor, dtype), images, queries, heads, [sum(counts), width])
        return reshape(op.Transpose(flat, perm=[0, 2, 1, 3, 4]), planes, queries, [sum(counts), width])

    # Runtimes convert positions to integers, which is undefined for NaN and huge ones. -1 and 2 miss every map.
    locations, before, after = by_head(sampling_locations, 2), constant(-1, dtype), constant(2, dtype)
    is_nan = op.IsNaN(locations)
    grid = op.Clip(op.Where(is_nan, before, locations), before, after) * constant(2, dtype) - constant(1, dtype)
    either_is_nan = op.Or(*(op.Gather(is_nan, constant([axis], INT64), axis=3) for axis in range(2)))
    weights = op.Where(either_is_nan, constant(math.nan, dtype), by_head(attention_weights, 1))
    weights = reshape(weights, planes, [1], queries, [sum(counts)])

    maps = reshape(op.Transpose(cast(value, dtype), perm=[0, 2, 3, 1]), planes, channels, pixels)
    ends = op.CumSum(op.ReduceProd(shapes, [1], keepdims=0), constant(0, INT64))
    # The last level takes all that is left, so shapes that do not add up fail to reshape it.
    edges = [constant([0], INT64), *(op.Gather(ends, constant([level], INT64)) for level in range(levels - 1)), pixels]
    total = op.Expand(constant(0, dtype), op.Concat(planes, channels, queries, axis=0))
    for level, (first, last) in enumerate(pairwise(accumulate(counts, initial=0))):
        if first == last:
            continue
        rows = op.Slice(maps, edges[level], edges[level + 1], [2])
        level_map = reshape(rows, planes, channels, op.Gather(shapes, constant(level, INT64)))
        samples = _sample(level_map, op.Slice(grid, [first], [last], [2]))
        total = total + op.ReduceSum(samples * op.Slice(weights, [first], [last], [3]), [3], keepdims=0)
    output = op.Transpose(reshape(total, images, op.Mul(heads, channels), queries), perm=[0, 2, 1])
    return cast(output, value.dtype)


def _sample(maps: Value, grid: Value) -> Value:
    """The default mode is the one we need. Opset 20 renamed it, and a node of an older opset would get the old name."""
    recorder: Any = onnxscript.evaluator.default()
    opset: Any = onnxscript.opset20 if recorder.opset.version >= 20 else op
    return opset.GridSample(maps, grid, align_corners=0, padding_mode="zeros")
