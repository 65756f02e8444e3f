"""NMS as `NonMaxSuppression`.

The boxes are sorted first, and the node is given their ranks as scores. So neither its order of ties and NaN, which
ONNX leaves open, nor its float32 scores decide anything.
"""

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx.graph import (
    DOUBLE,
    FLOAT,
    INT64,
    Value,
    argsort,
    cast,
    columns,
    constant,
    op,
    rows_where,
    side,
    working_dtype,
)


def nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: Value,
    metric: str = "iou",
) -> Value:
    return batched_nms(boxes, scores, None, iou_threshold, score_threshold, max_output, metric)


def batched_nms(
    boxes: Value,
    scores: Value,
    idxs: Value,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: Value,
    metric: str = "iou",
) -> Value:
    if metric != "iou":
        raise NotImplementedError(f"NMS by {metric!r} has no standard ONNX form: keep it out of the exported model")
    is_dynamic = not isinstance(max_output, int | None)
    # Tracing ran no kernel, so nothing has checked the settings yet.
    boxwood.numpy.nms(np.zeros((0, 4)), np.zeros(0), iou_threshold, score_threshold, None if is_dynamic else max_output)

    order = best_first(scores, score_threshold)
    count = side(order, 0)
    limit = count if max_output is None else op.Reshape(max_output if is_dynamic else constant(max_output, INT64), [1])
    merits = cast(op.Range(op.Squeeze(count), constant(0, INT64), constant(-1, INT64)), FLOAT)
    merits = op.Unsqueeze(merits, [0])
    if idxs is not None:
        # A row for each label that is present, in which the boxes of other labels score 0.
        labels = op.Gather(cast(idxs, INT64), order)
        merits = merits * cast(op.Equal(op.Unsqueeze(op.Unique(labels)[0], [1]), labels), FLOAT)
    selected = op.NonMaxSuppression(
        op.Unsqueeze(comparable_corners(op.Gather(cast(boxes, FLOAT), order), iou_threshold), [0]),
        op.Unsqueeze(merits, [0]),
        limit,
        node_threshold(iou_threshold),
        constant([0.5], FLOAT),
    )
    ranks = columns(selected, 2)
    ranks = op.Gather(ranks, argsort(ranks, INT64))
    return op.Gather(order, op.Slice(ranks, [0], limit))


def best_first(scores: Value, threshold: float | None) -> Value:
    """The indices of the boxes that take part."""
    is_float = scores.dtype.is_floating_point()
    dtype = working_dtype(scores) if is_float else DOUBLE
    wide = cast(scores, dtype)
    if threshold is None:
        is_nan = op.IsNaN(wide)
        rows = rows_where(op.Not(is_nan))
    else:
        with np.errstate(over="ignore"):
            as_a_score = np.asarray(threshold).astype(scores.dtype.numpy()) if is_float else threshold
        rows = rows_where(wide > constant(as_a_score, dtype))
    order = op.Gather(rows, argsort(op.Gather(wide, rows), dtype, descending=True))
    return op.Concat(rows_where(is_nan), order, axis=0) if threshold is None else order


def comparable_corners(boxes: Value, iou_threshold: float) -> Value:
    """Boxes that ONNX treats as boxwood treats the given ones."""
    if iou_threshold < 0:
        # ONNX refuses such a threshold. Every pair is above it, as twins are above 0.
        return op.Expand(constant([0, 0, 1, 1], FLOAT), op.Shape(boxes))
    # ONNX would turn an inverted box upright. An empty one neither suppresses nor is suppressed.
    width, height = columns(boxes, [2]) - columns(boxes, [0]), columns(boxes, [3]) - columns(boxes, [1])
    area, zero = width * height, constant(0, FLOAT)
    is_proper = op.And(op.And(width > zero, area > zero), area < constant(np.inf, FLOAT))
    return op.Where(is_proper, boxes, zero)


def node_threshold(iou_threshold: float) -> Value:
    """The float32 that a float32 IoU is above exactly when it is above `iou_threshold`."""
    threshold = min(max(iou_threshold, 0.0), 1.0)
    nearest = np.float32(threshold)
    return constant([nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(0))], FLOAT)
