"""Non-maximum suppression."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from boxwood import _arguments, _formats, _native
from boxwood._errors import refusal
from boxwood._torch import fx, tensors
from boxwood._torch.nesting import Arguments
from boxwood._torch.operator import Selection

_Allocate: TypeAlias = Callable[[int], Tensor]
_SETTINGS = {"iou_threshold": "float", "score_threshold": "float?", "max_output": "SymInt?", "metric": "str"}


def _allocate(args: Arguments, count: int) -> Tensor:
    boxes: Tensor = args[0]
    return boxes.new_empty(count, dtype=torch.int64)


def _select(allocate: _Allocate, boxes: Tensor, scores: Tensor, *settings: float | str | None) -> Tensor:
    return _native.nms(boxes, scores, None, False, (*settings, True), allocate)


def _select_by_label(
    allocate: _Allocate, boxes: Tensor, scores: Tensor, idxs: Tensor, *settings: float | str | None
) -> Tensor:
    return _native.nms(boxes, scores, idxs, False, (*settings, True), allocate)


def _select_rotated(
    allocate: _Allocate, boxes: Tensor, scores: Tensor, idxs: Tensor | None, *settings: float | str | None
) -> Tensor:
    return _native.nms(boxes, scores, idxs, True, settings, allocate)


_nms = Selection(
    name="nms",
    tensors={"boxes": "Tensor", "scores": "Tensor"},
    settings=_SETTINGS,
    defaults={"metric": "iou"},
    allocate=_allocate,
    select=_select,
    check_shapes=lambda boxes, scores, *_: _native.check_nms_shapes(boxes, scores, None, rotated=False),
).register()
_batched_nms = Selection(
    name="batched_nms",
    tensors={"boxes": "Tensor", "scores": "Tensor", "idxs": "Tensor"},
    settings=_SETTINGS,
    defaults={"metric": "iou"},
    allocate=_allocate,
    select=_select_by_label,
    check_shapes=lambda boxes, scores, idxs, *_: _native.check_nms_shapes(boxes, scores, idxs, rotated=False),
).register()
_nms_rotated = Selection(
    name="nms_rotated",
    tensors={"boxes": "Tensor", "scores": "Tensor", "idxs": "Tensor?"},
    settings=_SETTINGS | {"greedy": "bool"},
    defaults={"metric": "iou", "greedy": True},
    allocate=_allocate,
    select=_select_rotated,
    check_shapes=lambda boxes, scores, idxs, *_: _native.check_nms_shapes(boxes, scores, idxs, rotated=True),
).register()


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
        iou_threshold, score_threshold, max_output, metric, _ = _arguments.nms(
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
        iou_threshold, score_threshold, max_output, metric, _ = _arguments.nms(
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
        iou_threshold, score_threshold, max_output, metric, greedy = _arguments.nms(
            iou_threshold, score_threshold, max_output, metric, greedy, rotated=True
        )
    return _nms_rotated(boxes, scores, idxs, iou_threshold, score_threshold, max_output, metric, greedy)
