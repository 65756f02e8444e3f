"""Merging of overlapping boxes."""

from typing import TypeAlias

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._torch import fx, tensors
from boxwood._torch.nesting import Arguments
from boxwood._torch.operator import Selection

_Merged: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor]


def _fake(args: Arguments, count: int) -> _Merged:
    boxes, scores = args[:2]
    box_dtype, score_dtype = (each.dtype if each.is_floating_point() else torch.float32 for each in (boxes, scores))
    return (
        boxes.new_empty(count, 4, dtype=box_dtype),
        boxes.new_empty(count, dtype=score_dtype),
        boxes.new_empty(count, dtype=torch.int64),
        boxes.new_empty(scores.numel(), dtype=torch.int64),
    )


_merge_boxes = Selection(name="merge_boxes", fake=_fake).register()


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    metric: str = "iou",
    method: str = "union",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Puts overlapping boxes into groups, and makes one box of each group.

    It runs on the CPU. Tensors on a GPU are copied there, and the results are copied back.

    Args:
        boxes: `[N, 4]`, as (x1, y1, x2, y2).
        scores: `[N]`.
        iou_threshold: A box joins a group only if their overlap is strictly above this, which is 0 or more.
        idxs: `[N]`. If given, only boxes with the same label are merged.
        metric: `"iou"`, or `"ios"` for the intersection over the smaller area.
        method: With `"union"`, a box joins the best kept box that suppresses it, and a group has its members' bounds
            and best score. With `"weighted"`, it joins the group whose box so far overlaps it most, and a group has the
            mean of its members' boxes, weighted by score, and their mean score.

    Returns:
        The groups' `boxes`, `[M, 4]`, and `scores`, `[M]`, which have no gradient; `keep`, `[M]`, the index of each
        group's best member, best first; and `groups`, `[N]`, the group of each box.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores, idxs):
            return fx.record(merge_boxes, locals())
        tensors.expect_detections(boxes, scores, idxs)
        iou_threshold, metric, method = _arguments.merge_boxes(iou_threshold, metric, method)
    return _merge_boxes(boxes, scores, idxs, iou_threshold, metric, method)
