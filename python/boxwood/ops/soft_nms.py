"""Soft NMS."""

from typing import TypeAlias

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._torch import fx, tensors
from boxwood._torch.nesting import Arguments
from boxwood._torch.operator import Selection

_Picks: TypeAlias = tuple[Tensor, Tensor]


def _fake(args: Arguments, count: int) -> _Picks:
    scores: Tensor = args[1]
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


_soft_nms = Selection(name="soft_nms", fake=_fake).register()


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 1e-3,
    method: str = "linear",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Picks the best box and lowers the scores of those that overlap it, until none is left.

    It runs on the CPU. Tensors on a GPU are copied there, and the results are copied back.

    Args:
        boxes: `[N, 4]`, as (x1, y1, x2, y2).
        scores: `[N]`.
        iou_threshold: `"linear"` multiplies a score by `1 - iou` where `iou >= iou_threshold`.
        sigma: `"gaussian"` multiplies a score by `exp(-iou² / sigma)`.
        score_threshold: A box goes once its score is below this.
        method: `"linear"` or `"gaussian"`.
        idxs: `[N]`. If given, only boxes with the same label affect each other.

    Returns:
        The int64 indices of the boxes in the order they were picked, and their scores then, which have no gradient.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores, idxs):
            return fx.record(soft_nms, locals())
        tensors.expect_detections(boxes, scores, idxs)
        iou_threshold, sigma, score_threshold, method = _arguments.soft_nms(
            iou_threshold, sigma, score_threshold, method
        )
    return _soft_nms(boxes, scores, idxs, iou_threshold, sigma, score_threshold, method)
