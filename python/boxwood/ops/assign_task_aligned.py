"""Which object each of a detector's predictions is trained towards."""

import torch
from torch import Tensor

from boxwood import _arguments, _formats, _shapes
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(
    scores: Tensor,
    boxes: Tensor,
    points: Tensor,
    truth: Tensor,
    labels: Tensor,
    regions: Tensor | None,
    pairs: Tensor | None,
    overlaps: Tensor | None,
    *settings: float | str | None,
) -> tuple[Tensor, Tensor]:
    _shapes.expect_axes("scores", scores.shape, "[B, A, C]")
    is_double = any(each is not None and each.dtype == torch.float64 for each in (scores, boxes, truth, overlaps))
    dtypes = torch.int64, torch.float64 if is_double else torch.float32
    matches, targets = [torch.empty(scores.shape[:2], dtype=dtype, device=scores.device) for dtype in dtypes]
    return matches, targets


_assign_task_aligned = FixedShape(name="assign_task_aligned", fake=_fake).register()


def assign_task_aligned(
    scores: Tensor,
    boxes: Tensor,
    points: Tensor,
    truth: Tensor,
    labels: Tensor,
    top_k: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    metric: str = "ciou",
    regions: Tensor | None = None,
    final_k: int | None = None,
    eps: float = 0.0,
    positive_only: bool = False,
    pairs: Tensor | None = None,
    overlaps: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The assigner of TOOD, with which YOLO trains. It makes no array of objects by points, and has no gradient.

    An object's candidates are the points inside its box, and it claims those with the best alignment, which is
    `score ** alpha * max(overlap, 0) ** beta`. A point that several claim goes to the object that it overlaps most.

    Args:
        scores: `[B, A, C]`, as probabilities and not logits.
        boxes: `[B, A, 4]` as (x1, y1, x2, y2), or for `"probiou"` `[B, A, 5]` as (cx, cy, w, h, degrees).
        points: `[A, 2]`: the (x, y) at which each prediction is made, in the units of the boxes.
        truth: `[B, G, 4]` or `[B, G, 5]`: the objects.
        labels: `[B, G]`: their classes, where -1 pads.
        top_k: How many candidates each object claims.
        alpha: The power of the score.
        beta: The power of the overlap.
        metric: `"iou"`, `"giou"`, `"diou"`, `"ciou"` or `"probiou"`.
        regions: Boxes in the shape of `truth`, whose points are the candidates in place of those in `truth`.
        final_k: The most points that an object keeps in the end.
        eps: What is added to an object's best alignment before its targets are divided by that.
        positive_only: Whether a candidate with an alignment of 0 is never claimed, or kept by `final_k`.
        pairs: `[P, 3]`: the candidates themselves, as ascending rows of (image, object, point).
        overlaps: `[P]`: the overlaps of `pairs`, by a measure of your own.

    Returns:
        `(matches, targets)`, both `[B, A]`. The int64 `matches` hold each point's object, or -1. `targets` hold the
        alignment, scaled so that each object's best equals its best overlap, in float32 or float64.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(scores, boxes, points, truth, labels):
            return fx.record(assign_task_aligned, locals())
        top_k, alpha, beta, metric, final_k, eps, positive_only = _arguments.assign_task_aligned(
            top_k, alpha, beta, metric, final_k, eps, positive_only
        )
        fmt = _formats.ROTATED if metric == "probiou" else "xyxy"
        tensors.expect_detections(boxes, scores, None, fmt)
        tensors.expect_boxes("truth", truth, fmt)
        if regions is not None:
            tensors.expect_boxes("regions", regions, fmt)
        tensors.expect("points", points)
        tensors.expect("labels", labels)
        tensors.expect_optional("pairs", pairs)
        tensors.expect_optional("overlaps", overlaps)
    return _assign_task_aligned(
        scores,
        boxes,
        tensors.table(points, 2),
        truth,
        tensors.table(labels, truth.shape[1] if truth.ndim == 3 else 0),
        regions,
        None if pairs is None else tensors.table(pairs, 3),
        overlaps,
        top_k,
        alpha,
        beta,
        metric,
        final_k,
        eps,
        positive_only,
    )
