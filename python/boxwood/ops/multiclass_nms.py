"""From a detector's raw boxes and class scores to its final detections."""

from typing import TypeAlias

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape

_Detections: TypeAlias = tuple[Tensor, Tensor, Tensor]


def _fake(
    boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int, *settings: float | str | None
) -> _Detections:
    shapes = _shapes.multiclass_nms(scores.shape, max_output)
    indices, labels, counts = [torch.empty(shape, dtype=torch.int64, device=scores.device) for shape in shapes]
    return indices, labels, counts


_multiclass_nms = FixedShape(name="multiclass_nms", fake=_fake).register()


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
    fmt: str = "xyxy",
    best_class: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Filters a batch of boxes by score, and suppresses within each class of each image. Its shapes are fixed.

    Args:
        boxes: `[B, N, 4]`, or `[B, N, C, 4]` with a box for each class.
        scores: `[B, N, C]`. Each pair of a box and a class is a candidate. Ties go to the lower box, then class.
        iou_threshold: As for `nms`.
        max_output: The most detections in each image, up to 2²⁴.
        score_threshold: As for `nms`.
        class_agnostic: Whether each box takes part with its best class only, and classes suppress each other.
        fmt: The boxes are `"xyxy"` corners, `"xywh"` or `"cxcywh"`.
        best_class: Whether each box takes part with its best class only. Classes do not suppress each other for that.

    Returns:
        The int64 `indices` of the boxes and their `labels`, both `[B, max_output]`, best first and padded with -1, and
        the `counts`, `[B]`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes, scores):
            return fx.record(multiclass_nms, locals())
        iou_threshold, score_threshold, class_agnostic, fmt, best_class = _arguments.multiclass_nms(
            iou_threshold, score_threshold, class_agnostic, fmt, best_class
        )
        tensors.expect_detections(boxes, scores, None, fmt)
        max_output = _arguments.padded_length(max_output)
    return _multiclass_nms(boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic, fmt, best_class)
