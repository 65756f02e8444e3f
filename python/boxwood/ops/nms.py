"""Non-maximum suppression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boxwood import _arguments, _native
from boxwood._torch import fx as _fx
from boxwood._torch import operator as _registry
from boxwood._torch import tensors as _tensors

_SETTINGS = "float iou_threshold, float? score_threshold, SymInt? max_output"


def _kernel(rotated: bool, boxes: Tensor, scores: Tensor, idxs: Tensor | None, *settings: Any) -> Tensor:
    allocate = partial(torch.empty, dtype=torch.int64, device=boxes.device)
    return _native.nms(boxes, scores, idxs, rotated, settings, allocate)


def _fake(boxes: Tensor, *_rest: Any) -> Tensor:
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(count, dtype=torch.int64)


_nms: Callable[..., Tensor] = _registry.define_selecting(
    f"nms(Tensor boxes, Tensor scores, {_SETTINGS}) -> Tensor",
    lambda boxes, scores, *settings: _kernel(False, boxes, scores, None, *settings),
    _fake,
)
_batched_nms: Callable[..., Tensor] = _registry.define_selecting(
    f"batched_nms(Tensor boxes, Tensor scores, Tensor idxs, {_SETTINGS}) -> Tensor",
    partial(_kernel, False),
    _fake,
)
_nms_rotated: Callable[..., Tensor] = _registry.define_selecting(
    f"nms_rotated(Tensor boxes, Tensor scores, Tensor? idxs, {_SETTINGS}) -> Tensor",
    partial(_kernel, True),
    _fake,
)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """Drops every box that overlaps a better one too much.

    Args:
        boxes: `[N, 4]`, as (x1, y1, x2, y2).
        scores: `[N]`. NaN ranks first, and ties go to the lower index.
        iou_threshold: A box is dropped if its IoU with a kept box is strictly above this.
        score_threshold: If given, only boxes for which `scores > score_threshold` take part.
        max_output: If given, work stops at this many kept boxes.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(boxes, scores):
            return _fx.record(nms, locals())  # type: ignore[no-any-return]
        _tensors.expect("boxes", boxes)
        _tensors.expect("scores", scores)
        iou_threshold, score_threshold, max_output = _arguments.nms(iou_threshold, score_threshold, max_output)
    return _nms(boxes, scores, iou_threshold, score_threshold, max_output)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`nms` in which only boxes with the same label suppress each other.

    `idxs` is `[N]` and holds the labels: integers, or floats with whole values. `max_output` counts all labels.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(boxes, scores, idxs):
            return _fx.record(batched_nms, locals())  # type: ignore[no-any-return]
        _tensors.expect("boxes", boxes)
        _tensors.expect("scores", scores)
        _tensors.expect("idxs", idxs)
        iou_threshold, score_threshold, max_output = _arguments.nms(iou_threshold, score_threshold, max_output)
    return _batched_nms(boxes, scores, idxs, iou_threshold, score_threshold, max_output)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, by the IoU of `box_iou_rotated`.

    `boxes` is `[N, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen).
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(boxes, scores, idxs):
            return _fx.record(nms_rotated, locals())  # type: ignore[no-any-return]
        _tensors.expect_detections(boxes, scores, idxs)
        iou_threshold, score_threshold, max_output = _arguments.nms(iou_threshold, score_threshold, max_output)
    return _nms_rotated(boxes, scores, idxs, iou_threshold, score_threshold, max_output)
