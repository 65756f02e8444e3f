"""torchvision's three IoU losses, on our aligned `box_iou`.

They add `eps` to every divisor and take inverted boxes as they come, and our operator does neither. Where that would
show, as on normalised boxes, they are worked out in plain torch instead. Either way a flat box has a finite gradient.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood import ops
from boxwood._decompositions.box_iou import GUARD, diagonal_angle
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row
from boxwood._torch import private

_LEAST_AREA = 1
"""From this on, the usual `eps` is within the rounding of float32."""


def _generalized(boxes1: Tensor, boxes2: Tensor, reduction: str, eps: float) -> Tensor:
    return _loss(boxes1, boxes2, "giou", reduction, eps)


def _distance(boxes1: Tensor, boxes2: Tensor, reduction: str, eps: float) -> Tensor:
    return _loss(boxes1, boxes2, "diou", reduction, eps)


def _complete(boxes1: Tensor, boxes2: Tensor, reduction: str, eps: float) -> Tensor:
    return _loss(boxes1, boxes2, "ciou", reduction, eps)


def _loss(boxes1: Tensor, boxes2: Tensor, metric: str, reduction: str, eps: float) -> Tensor:
    if reduction not in ("none", "mean", "sum") or boxes1.shape[-1] != 4 or boxes2.shape[-1] != 4:
        raise Declined("its arguments are unusual")
    first, second = (boxes if boxes.dtype == torch.float64 else boxes.float() for boxes in (boxes1, boxes2))
    if eps == GUARD and _suit_our_operator(first, second):
        losses = 1 - ops.box_iou(first, second, aligned=True, metric=metric)
    else:
        losses = 1 - _guarded_overlap(first, second, metric, eps)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() > 0 else losses.sum()


def _suit_our_operator(first: Tensor, second: Tensor) -> bool:
    """This waits for a GPU once, and torchvision's own code several times."""
    if torch.compiler.is_compiling() or private.transforms_are_active() or private.in_forward_mode():
        return False
    if first.shape != second.shape or first.ndim < 2 or not first.dtype == second.dtype == torch.float32:
        return False
    pairs = torch.stack([first.detach(), second.detach()])
    sides = pairs[..., 2:] - pairs[..., :2]
    return bool((sides >= 0).all() & (_area(sides).amax(0) >= _LEAST_AREA).all())


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _guarded_overlap(first: Tensor, second: Tensor, metric: str, eps: float) -> Tensor:
    (low1, high1), (low2, high2) = first.chunk(2, -1), second.chunk(2, -1)
    sides1, sides2, hull = high1 - low1, high2 - low2, high1.maximum(high2) - low1.minimum(low2)
    shared = _area((high1.minimum(high2) - low1.maximum(low2)).relu())
    union = _area(sides1) + _area(sides2) - shared
    if metric == "giou":
        return shared / (union + eps) - (_area(hull) - union) / (_area(hull) + eps)
    # In the complete loss, the caller's `eps` goes only into the weight of the mismatch.
    guard = eps if metric == "diou" else GUARD
    iou, offset = shared / (union + guard), (low1 + high1 - low2 - high2) / 2
    overlap = iou - offset.square().sum(-1) / (hull.square().sum(-1) + guard)
    if metric == "diou":
        return overlap
    mismatch = 4 / math.pi**2 * (diagonal_angle(sides1) - diagonal_angle(sides2)).square()
    return overlap - (mismatch / (1 - iou + mismatch + eps)).detach() * mismatch


def _trial(generator: torch.Generator) -> Iterator[Call]:
    first, second = trial.boxes(generator, 4), trial.boxes(generator, 4) + 9
    yield {"boxes1": first, "boxes2": second}
    yield {"boxes1": first / 20, "boxes2": second / 20, "reduction": "mean", "eps": 0.1}


def _row(where: str, ours: Function, *bypasses: str) -> Row:
    return Row(
        f"torchvision.ops.{where}",
        ours,
        _trial,
        bypasses=("_upcast_non_float", *bypasses),
        works_with=("autocast", "gradients", "torch.compile", "torch.func"),
    )


ROWS = [
    _row("giou_loss:generalized_box_iou_loss", _generalized, "_loss_inter_union"),
    _row("diou_loss:distance_box_iou_loss", _distance, "_diou_iou_loss", "_loss_inter_union"),
    _row("ciou_loss:complete_box_iou_loss", _complete, "_diou_iou_loss", "torchvision.ops.diou_loss:_loss_inter_union"),
]
