"""`box_iou` as elementwise nodes on every pair, step for step as in its decomposition."""

import math

from boxwood._decompositions.box_iou import GUARD
from boxwood._integrations.onnx.graph import DOUBLE, FLOAT, DataType, Value, cast, constant, op, working_dtype


def box_iou(boxes1: Value, boxes2: Value, fmt: str, aligned: bool, metric: str) -> Value:
    first, second = (boxes.dtype if boxes.dtype.is_floating_point() else FLOAT for boxes in (boxes1, boxes2))
    result_dtype = first if first == second else working_dtype(boxes1, boxes2)
    is_wide = any(not boxes.dtype.is_floating_point() and boxes.dtype.itemsize >= 4 for boxes in (boxes1, boxes2))
    dtype = DOUBLE if is_wide else working_dtype(boxes1, boxes2)
    boxes1, boxes2, zero = cast(boxes1, dtype), cast(boxes2, dtype), constant(0, dtype)
    if not aligned:
        boxes1, boxes2 = op.Unsqueeze(boxes1, [-2]), op.Unsqueeze(boxes2, [-3])
    (low1, high1, sides1), (low2, high2, sides2) = (_read(boxes, fmt, dtype) for boxes in (boxes1, boxes2))

    shared = _area([op.Max(op.Min(high1[k], high2[k]) - op.Max(low1[k], low2[k]), zero) for k in range(2)])
    whole = whole_area(metric, shared, _area(sides1), _area(sides2))
    result = iou = _ratio(shared, whole, dtype)
    if metric in ("giou", "diou", "ciou"):
        hull = [op.Max(op.Max(high1[k], high2[k]) - op.Min(low1[k], low2[k]), zero) for k in range(2)]
        if metric == "giou":
            result = iou - _ratio(_area(hull) - whole, _area(hull), dtype)
        else:
            offset = [((low1[k] - low2[k]) + (high1[k] - high2[k])) * constant(0.5, dtype) for k in range(2)]
            result = iou - _squared(offset) / (_squared(hull) + constant(GUARD, dtype))
    if metric == "ciou":
        turn = _diagonal_angle(sides1, dtype) - _diagonal_angle(sides2, dtype)
        mismatch = constant(4 / math.pi**2, dtype) * turn * turn
        result = (
            result - _ratio(mismatch, constant(1, dtype) - iou + mismatch + constant(GUARD, dtype), dtype) * mismatch
        )
    return op.Cast(op.Squeeze(result, [-1]), to=result_dtype)


def whole_area(metric: str, shared: Value, first: Value, second: Value) -> Value:
    return op.Min(first, second) if metric == "ios" else first if metric == "iof" else first + second - shared


def _read(boxes: Value, fmt: str, dtype: DataType) -> tuple[list[Value], list[Value], list[Value]]:
    """The x and y of the near corner, of the far one and of the sides. Each keeps a last axis of size 1."""
    numbers = [op.Slice(boxes, [k], [k + 1], [-1]) for k in range(4)]
    place, rest = numbers[:2], numbers[2:]
    if fmt == "xyxy":
        return place, rest, [rest[k] - place[k] for k in range(2)]
    if fmt == "xywh":
        return place, [place[k] + rest[k] for k in range(2)], rest
    halves = [side * constant(0.5, dtype) for side in rest]
    return [place[k] - halves[k] for k in range(2)], [place[k] + halves[k] for k in range(2)], rest


def _area(sides: list[Value]) -> Value:
    return sides[0] * sides[1]


def _squared(sides: list[Value]) -> Value:
    return sides[0] * sides[0] + sides[1] * sides[1]


def _ratio(part: Value, whole: Value, dtype: DataType) -> Value:
    return op.Where(op.Equal(whole, constant(0, dtype)), constant(0, dtype), part / whole)


def _diagonal_angle(sides: list[Value], dtype: DataType) -> Value:
    """ONNX Runtime has `Atan` for float32 alone."""
    tangent = op.Where(op.Equal(sides[0], constant(0, dtype)), constant(0, dtype), sides[0] / sides[1])
    return op.Cast(op.Atan(op.Cast(tangent, to=FLOAT)), to=dtype)
