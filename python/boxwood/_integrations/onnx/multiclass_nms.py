"""Multi-class NMS as one `NonMaxSuppression` for the whole batch, on ranks in place of scores."""

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx.graph import FLOAT, INT64, Value, cast, columns, constant, op, reshape, side
from boxwood._integrations.onnx.nms import best_first, comparable_corners, node_threshold


def multiclass_nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: Value,
    score_threshold: float | None,
    class_agnostic: bool,
    fmt: str = "xyxy",
    best_class: bool = False,
) -> tuple[Value, Value, Value]:
    is_dynamic = not isinstance(max_output, int)
    # Tracing ran no kernel, so nothing has checked the settings yet.
    nothing = np.zeros((0, 0, 4))
    boxwood.numpy.multiclass_nms(
        nothing, nothing, iou_threshold, 0 if is_dynamic else max_output, score_threshold, fmt=fmt
    )
    best_class = best_class or class_agnostic

    images, count, classes = (side(scores, axis) for axis in range(3))
    limit = op.Reshape(max_output if is_dynamic else constant(max_output, INT64), [1])
    one, absent = constant([1], INT64), constant(-np.inf, FLOAT)
    merits = _merits(scores, score_threshold)
    if best_class:
        merits = op.Where(op.Equal(merits, op.ReduceMax(merits, [2])), merits, absent)
    if best_class and score_threshold is not None:
        # NaN is a box's best score, and passes no threshold.
        has_nan = op.ReduceMax(cast(op.IsNaN(cast(scores, FLOAT)), FLOAT), [2]) > constant(0, FLOAT)
        merits = op.Where(has_nan, absent, merits)

    per_box = classes if len(boxes.shape) == 4 else one
    table = reshape(cast(boxes, FLOAT), images * count * per_box, [4])
    corners = comparable_corners(_corners(table, fmt), iou_threshold)
    corners = op.Expand(
        reshape(corners, images, count, per_box, [4]), op.Concat(op.Shape(merits), constant([4], INT64), axis=0)
    )
    if class_agnostic:
        survivors = _survivors(corners, merits, images, count * classes, limit, iou_threshold)
    else:
        corners, merits = op.Transpose(corners, perm=[0, 2, 1, 3]), op.Transpose(merits, perm=[0, 2, 1])
        survivors = _survivors(corners, merits, images * classes, count, limit, iou_threshold)
        survivors = op.Transpose(reshape(survivors, images, classes, count), perm=[0, 2, 1])

    # `TopK` must be asked for at least one.
    padding = op.Expand(absent, op.Concat(images, limit + one, axis=0))
    ranked = op.TopK(op.Concat(reshape(survivors, images, count * classes), padding, axis=1), limit + one, axis=1)
    best, places = (op.Slice(result, [0], limit, [1]) for result in ranked)
    is_kept, divisor, none = best > absent, op.Max(classes, one), constant(-1, INT64)
    counts = op.ReduceSum(cast(is_kept, INT64), [1], keepdims=0)
    return op.Where(is_kept, places / divisor, none), op.Where(is_kept, op.Mod(places, divisor), none), counts


def _corners(boxes: Value, fmt: str) -> Value:
    if fmt == "xyxy":
        return boxes
    place, sides = columns(boxes, [0, 1]), columns(boxes, [2, 3])
    if fmt == "xywh":
        return op.Concat(place, place + sides, axis=1)
    half = sides * constant(0.5, FLOAT)
    return op.Concat(place - half, place + half, axis=1)


def _merits(scores: Value, threshold: float | None) -> Value:
    """Minus each candidate's rank, so that the best are exact in float32. Minus infinity where there is none."""
    flat = op.Reshape(scores, op.Unsqueeze(op.Size(scores), [0]), allowzero=1)
    flat.dtype = scores.dtype
    order = best_first(flat, threshold)
    ranks = cast(op.Range(constant(0, INT64), op.Neg(op.Size(order)), constant(-1, INT64)), FLOAT)
    merits = op.ScatterElements(op.Expand(constant(-np.inf, FLOAT), op.Shape(flat)), order, ranks)
    return op.Reshape(merits, op.Shape(scores), allowzero=1)


def _survivors(corners: Value, merits: Value, sets: Value, count: Value, limit: Value, iou_threshold: float) -> Value:
    """The merits of the boxes that NMS keeps within each set, and minus infinity for the rest."""
    merits, lowest = reshape(merits, sets, [1], count), constant([np.finfo(np.float32).min], FLOAT)
    kept = op.NonMaxSuppression(
        reshape(corners, sets, count, [4]), merits, limit, node_threshold(iou_threshold), lowest
    )
    return op.ScatterND(op.Expand(constant(-np.inf, FLOAT), op.Shape(merits)), kept, op.GatherND(merits, kept))
