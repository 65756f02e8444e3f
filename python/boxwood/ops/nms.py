"""Non-maximum suppression."""

import torch
from torch import Tensor

from boxwood import _arguments, _formats
from boxwood._errors import refusal
from boxwood._torch import fx, tensors
from boxwood._torch.operator import Selection, fake_indices

_nms = Selection(name="nms", fake=fake_indices).register()
_batched_nms = Selection(name="batched_nms", fake=fake_indices).register()
_nms_rotated = Selection(name="nms_rotated", fake=fake_indices).register()


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
) -> Tensor:
    """Drops every box that overlaps a better one too much.

    Args:
        boxes: `[N, 4]`, as (x1, y1, x2, y2).
        scores: `[N]`. NaN ranks first, and ties go to the lower index.
        iou_threshold: A box is dropped if its overlap with a kept box is strictly above this.
        score_threshold: If given, only boxes for which `scores > score_threshold` take part.
        max_output: If given, work stops at this many kept boxes.
        metric: `"iou"`, or `"ios"` for the intersection over the smaller area.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores):
            return fx.record(nms, locals())
        tensors.expect_detections(boxes, scores, None)
        iou_threshold, score_threshold, max_output, metric = _arguments.nms(
            iou_threshold, score_threshold, max_output, metric
        )
    return _nms(boxes, scores, iou_threshold, score_threshold, max_output, metric)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
) -> Tensor:
    """`nms` in which only boxes with the same label suppress each other.

    `idxs` is `[N]` and holds the labels: integers, or floats with whole values. `max_output` counts all labels.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores, idxs):
            return fx.record(batched_nms, locals())
        tensors.expect_detections(boxes, scores, idxs)
        if idxs is None:
            raise refusal("idxs", "a tensor", "NoneType")
        iou_threshold, score_threshold, max_output, metric = _arguments.nms(
            iou_threshold, score_threshold, max_output, metric
        )
    return _batched_nms(boxes, scores, idxs, iou_threshold, score_threshold, max_output, metric)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    greedy: bool = True,
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, by the overlap of `box_iou_rotated`.

    `boxes` is `[N, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen). `metric` may also be `"probiou"`.
    Unless `greedy`, a box is dropped if any better box overlaps it too much, even one that is dropped itself.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores, idxs):
            return fx.record(nms_rotated, locals())
        tensors.expect_detections(boxes, scores, idxs, _formats.ROTATED)
        iou_threshold, score_threshold, max_output, metric, greedy = _arguments.nms_rotated(
            iou_threshold, score_threshold, max_output, metric, greedy
        )
    return _nms_rotated(boxes, scores, idxs, iou_threshold, score_threshold, max_output, metric, greedy)
