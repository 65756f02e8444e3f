"""torchvision's three IoU losses, on our aligned `box_iou`.

They add `eps` to every divisor and take inverted boxes as they come, and our operator does neither. Where that would
show, as on normalised boxes, torchvision's code runs. But its complete loss gives a flat box a gradient of NaN, so a
call that may hold one is worked out in plain torch here.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood import ops
from boxwood._decompositions.box_iou import GUARD, area, diagonal_angle
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row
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
    may_read = not (torch.compiler.is_compiling() or private.transforms_are_active() or private.in_forward_mode())
    if may_read and eps == GUARD and _suit_our_operator(first, second):
        losses = 1 - ops.box_iou(first, second, aligned=True, metric=metric)
    elif metric == "ciou" and (not may_read or _has_flat(first) or _has_flat(second)):
        losses = 1 - _complete_overlap(first, second, eps)
    else:
        raise Declined("its eps could show, as on normalised boxes")
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() > 0 else losses.sum()


def _suit_our_operator(first: Tensor, second: Tensor) -> bool:
    """This waits for a GPU once, and torchvision's own code several times."""
    if first.shape != second.shape or first.ndim < 2 or not first.dtype == second.dtype == torch.float32:
        return False
    if first.is_cpu and first.numel() and _starts_small(first) and _starts_small(second):
        return False
    pairs = torch.stack([first.detach(), second.detach()])
    widths, heights = pairs[..., 2] - pairs[..., 0], pairs[..., 3] - pairs[..., 1]
    return bool((widths.minimum(heights) >= 0).all() & ((widths * heights).amax(0) >= _LEAST_AREA).all())


def _starts_small(boxes: Tensor) -> bool:
    """The first box gives normalised ones away, at no cost."""
    left, top, right, bottom = boxes[(0,) * (boxes.ndim - 1)].tolist()
    return bool((right - left) * (bottom - top) < _LEAST_AREA)


def _has_flat(boxes: Tensor) -> bool:
    return bool(boxes.numel() and (boxes[..., 3] - boxes[..., 1]).abs().min() == 0)


def _complete_overlap(first: Tensor, second: Tensor, eps: float) -> Tensor:
    """The caller's `eps` goes only into the weight of the mismatch."""
    # With each coordinate in one run of memory, torch's loops are several times as fast.
    first, second = (boxes.movedim(-1, 0).contiguous().movedim(0, -1) for boxes in (first, second))
    (low1, high1), (low2, high2) = first.chunk(2, -1), second.chunk(2, -1)
    sides1, sides2, hull = high1 - low1, high2 - low2, high1.maximum(high2) - low1.minimum(low2)
    shared = area((high1.minimum(high2) - low1.maximum(low2)).relu())
    iou, offset = shared / (area(sides1) + area(sides2) - shared + GUARD), (low1 + high1 - low2 - high2) / 2
    overlap = iou - offset.square().sum(-1) / (hull.square().sum(-1) + GUARD)
    mismatch = 4 / math.pi**2 * (diagonal_angle(sides1) - diagonal_angle(sides2)).square()
    with torch.no_grad():  # Unlike `detach`, this lets forward mode through, as torchvision does.
        weight = mismatch / (1 - iou + mismatch + eps)
    return overlap - weight * mismatch


def _trial(generator: torch.Generator) -> Iterator[Call]:
    first, second = trial.boxes(generator, 4), trial.boxes(generator, 4) + 9
    yield {"boxes1": first, "boxes2": second}
    yield {"boxes1": first, "boxes2": second, "reduction": "mean"}


def _complete_trial(generator: torch.Generator) -> Iterator[Call]:
    yield from _trial(generator)
    first, second = trial.boxes(generator, 4) / 20, trial.boxes(generator, 4) / 20
    first[0, 3] = first[0, 1]
    yield {"boxes1": first, "boxes2": second, "eps": 0.1}


ROWS = [
    Row(
        "torchvision.ops.giou_loss:generalized_box_iou_loss",
        _generalized,
        _trial,
        bypasses=("_upcast_non_float", "_loss_inter_union"),
        works_with=("autocast", "gradients"),
    ),
    Row(
        "torchvision.ops.diou_loss:distance_box_iou_loss",
        _distance,
        _trial,
        bypasses=("_upcast_non_float", "_diou_iou_loss", "_loss_inter_union"),
        works_with=("autocast", "gradients"),
    ),
    Row(
        "torchvision.ops.ciou_loss:complete_box_iou_loss",
        _complete,
        _complete_trial,
        bypasses=("_upcast_non_float", "_diou_iou_loss", "torchvision.ops.diou_loss:_loss_inter_union"),
        works_with=("autocast", "gradients", "torch.compile", "torch.func"),
    ),
]
