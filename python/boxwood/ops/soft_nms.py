"""Soft NMS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boxwood import _arguments, _native
from boxwood._torch import devices as _devices
from boxwood._torch import fx as _fx
from boxwood._torch import operator as _registry
from boxwood._torch import tensors as _tensors


def _allocate(scores: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


def _on_cpu(boxes: Tensor, scores: Tensor, idxs: Tensor | None, *settings: Any) -> tuple[Tensor, Tensor]:
    return _native.soft_nms(boxes, scores, idxs, settings, partial(_allocate, scores))


_soft_nms: Callable[..., tuple[Tensor, Tensor]] = _registry.define_selecting(
    "soft_nms(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, float sigma, float score_threshold, "
    "str method) -> (Tensor, Tensor)",
    lambda *args: _on_cpu(*args) if args[0].is_cpu else _devices.through_cpu(_on_cpu, *args),
    lambda _boxes, scores, *_rest: _allocate(scores, torch.library.get_ctx().new_dynamic_size()),
)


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
        if _fx.is_traced(boxes, scores, idxs):
            return _fx.record(soft_nms, locals())  # type: ignore[no-any-return]
        _tensors.expect_detections(boxes, scores, idxs)
        iou_threshold, sigma, score_threshold, method = _arguments.soft_nms(
            iou_threshold, sigma, score_threshold, method
        )
    return _soft_nms(boxes, scores, idxs, iou_threshold, sigma, score_threshold, method)
