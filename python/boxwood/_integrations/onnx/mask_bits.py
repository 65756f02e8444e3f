"""`masks_to_boxes` as running counts of filled rows and columns, and `mask_iou` as a matrix product."""

from boxwood._integrations.onnx.box_iou import whole_area
from boxwood._integrations.onnx.graph import DOUBLE, FLOAT, INT64, DataType, Value, cast, constant, op, reshape, side


def masks_to_boxes(masks: Value) -> Value:
    inside = _inside(masks, FLOAT)
    (x1, x2), (y1, y2) = (_ends(op.ReduceSum(inside, [axis], keepdims=0)) for axis in (1, 2))
    return cast(op.Concat(x1, y1, x2, y2, axis=1), FLOAT)


def mask_iou(masks1: Value, masks2: Value, metric: str) -> Value:
    height, width = masks1.shape[1], masks1.shape[2]
    is_small = isinstance(height, int) and isinstance(width, int) and 2 * height * width <= 2**24
    dtype = FLOAT if is_small else DOUBLE  # Whichever holds the sum of two areas exactly.
    pixels = side(masks1, 1) * side(masks1, 2)
    first, second = (reshape(_inside(masks, dtype), side(masks, 0), pixels) for masks in (masks1, masks2))
    second = op.Transpose(second, perm=[1, 0])
    shared, rows, columns = op.MatMul(first, second), op.ReduceSum(first, [1]), op.ReduceSum(second, [0])
    whole = whole_area(metric, shared, rows, columns)
    return op.Cast(shared / op.Max(whole, constant(1, dtype)), to=FLOAT)


def _inside(masks: Value, dtype: DataType) -> Value:
    return op.Cast(cast(masks, DataType.BOOL), to=dtype)


def _ends(counts: Value) -> list[Value]:
    """The first and the last place in each row that is not 0, or zeros, each as `[N, 1]`."""
    is_filled, one = op.Cast(counts > constant(0, FLOAT), to=INT64), constant(1, INT64)
    so_far, total = op.CumSum(is_filled, one), op.ReduceSum(is_filled, [1])
    return [op.ReduceSum(op.Cast(so_far < limit, to=INT64), [1]) for limit in (op.Min(total, one), total)]
