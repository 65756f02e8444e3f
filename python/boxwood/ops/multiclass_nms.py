"""From a detector's raw boxes and class scores to its final detections."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boxwood import _arguments, _native, _shapes
from boxwood._torch import fx as _fx
from boxwood._torch import operator as _registry
from boxwood._torch import tensors as _tensors


def _allocate(_boxes: Tensor, scores: Tensor, _iou: float, max_output: int, *_settings: Any) -> tuple[Tensor, ...]:
    shapes = _shapes.detections(scores.shape, max_output)
    return tuple(torch.empty(shape, dtype=torch.int64, device=scores.device) for shape in shapes)


_multiclass_nms: Callable[..., tuple[Tensor, Tensor, Tensor]] = _registry.define_filling(
    "multiclass_nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, float? score_threshold, "
    "bool class_agnostic) -> (Tensor, Tensor, Tensor)",
    _allocate,
    lambda results, boxes, scores, iou, _most, *rest: _native.multiclass_nms(boxes, scores, (iou, *rest), results),
)
_registry.never_differentiate(_multiclass_nms)


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Filters a batch of boxes by score, and suppresses within each class of each image. Its shapes are fixed.

    Args:
        boxes: `[B, N, 4]`, or `[B, N, C, 4]` with a box for each class, as (x1, y1, x2, y2).
        scores: `[B, N, C]`. Each pair of a box and a class is a candidate. Ties go to the lower box, then class.
        iou_threshold: As for `nms`.
        max_output: The most detections in each image.
        score_threshold: As for `nms`.
        class_agnostic: Whether each box takes part with its best class only, and classes suppress each other.

    Returns:
        The int64 `indices` of the boxes and their `labels`, both `[B, max_output]`, best first and padded with -1, and
        the `counts`, `[B]`.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(boxes, scores):
            return _fx.record(multiclass_nms, locals())  # type: ignore[no-any-return]
        _tensors.expect("boxes", boxes)
        _tensors.expect("scores", scores)
        iou_threshold, score_threshold, _ = _arguments.nms(iou_threshold, score_threshold, None)
        max_output = _arguments.whole("max_output", max_output)
        class_agnostic = _arguments.flag("class_agnostic", class_agnostic)
    return _multiclass_nms(boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic)
