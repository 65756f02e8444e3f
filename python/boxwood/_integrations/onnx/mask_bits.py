"""`masks_to_boxes` as running counts of filled rows and columns, and `mask_iou` as a matrix product."""

import numpy as np

from boxwood._integrations.onnx.box_iou import whole_area
from boxwood._integrations.onnx.graph import (
    DOUBLE,
    FLOAT,
    INT64,
    DataType,
    Value,
    cast,
    constant,
    op,
    reshape,
    side,
    working_dtype,
)


def masks_to_boxes(masks: Value, threshold: float | None = None, strict: bool = False) -> Value:
    inside = _inside(masks, threshold, FLOAT)
    (x1, x2), (y1, y2) = (_ends(op.ReduceSum(inside, [axis], keepdims=0)) for axis in (1, 2))
    return _marked(op.Cast(op.Concat(x1, y1, x2, y2, axis=1), to=FLOAT), masks, 1, strict and threshold is None)


def mask_iou(masks1: Value, masks2: Value, metric: str, threshold: float | None = None, strict: bool = False) -> Value:
    height, width = masks1.shape[-2], masks1.shape[-1]
    is_small = isinstance(height, int) and isinstance(width, int) and 2 * height * width <= 2**24
    dtype = FLOAT if is_small else DOUBLE  # Whichever holds the sum of two areas exactly.
    pixels = op.ReduceProd(op.Shape(masks1, start=1))
    first, second = (reshape(_inside(masks, threshold, dtype), side(masks, 0), pixels) for masks in (masks1, masks2))
    second = op.Transpose(second, perm=[1, 0])
    shared, rows, columns = op.MatMul(first, second), op.ReduceSum(first, [1]), op.ReduceSum(second, [0])
    whole = whole_area(metric, shared, rows, columns)
    overlaps, strict = op.Cast(shared / op.Max(whole, constant(1, dtype)), to=FLOAT), strict and threshold is None
    return _marked(_marked(overlaps, masks1, 1, strict), masks2, 0, strict)


def _inside(masks: Value, threshold: float | None, dtype: DataType) -> Value:
    if threshold is None or masks.dtype == DataType.BOOL:
        inside = cast(masks, DataType.BOOL)
    elif masks.dtype.is_floating_point():
        wide = working_dtype(masks)
        inside = cast(masks, wide) > constant(masks.dtype.numpy().type(threshold), wide)
    else:
        inside = cast(masks, DOUBLE) > constant(threshold, DOUBLE)
    return op.Cast(op.Squeeze(inside, [1]) if len(masks.shape) == 4 else inside, to=dtype)


def _marked(result: Value, masks: Value, other_axis: int, strict: bool) -> Value:
    """`result`, with NaN in the rows or the columns of the masks that a kernel on the CPU would refuse."""
    if not (strict and masks.dtype.is_floating_point()):
        return result
    values, zero = cast(masks, working_dtype(masks)), constant(0, working_dtype(masks))
    is_whole = op.And(values >= zero, values - op.Floor(values) <= zero)
    refused = op.ReduceSum(op.Cast(op.Not(is_whole), to=FLOAT), list(range(1, len(masks.shape))), keepdims=0)
    return op.Where(op.Unsqueeze(refused > constant(0, FLOAT), [other_axis]), constant(np.nan, FLOAT), result)


def _ends(counts: Value) -> list[Value]:
    """The first and the last place in each row that is not 0, or zeros, each as `[N, 1]`."""
    is_filled, one = op.Cast(counts > constant(0, FLOAT), to=INT64), constant(1, INT64)
    so_far, total = op.CumSum(is_filled, one), op.ReduceSum(is_filled, [1])
    return [op.ReduceSum(op.Cast(so_far < limit, to=INT64), [1]) for limit in (op.Min(total, one), total)]
