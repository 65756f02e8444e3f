"""The overlap of upright boxes, by the formulas of `rust_src/geometry/pair.rs`."""

import math

import torch
from torch import Tensor

from boxwood._decompositions.precision import overlap_dtype, wide, working_dtype

GUARD = 1e-7
"""What torchvision adds to the divisors of DIoU and CIoU."""


def whole_area(metric: str, shared: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """What the area that two regions share is divided by."""
    return first.minimum(second) if metric == "ios" else first if metric == "iof" else first + second - shared


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    """0 where `whole` is. That is kept out of the division, or autograd would multiply a NaN by zero."""
    return torch.where(whole == 0, 0, part / torch.where(whole == 0, 1, whole))


def _read(boxes: Tensor, fmt: str) -> tuple[Tensor, Tensor, Tensor]:
    """The near corner, the far one and the sides."""
    place, rest = boxes[..., :2], boxes[..., 2:]
    if fmt == "xyxy":
        return place, rest, rest - place
    return (place, place + rest, rest) if fmt == "xywh" else (place - rest / 2, place + rest / 2, rest)


def area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _clamped(sides: Tensor) -> Tensor:
    return torch.where(sides <= 0, 0, sides)


def diagonal_angle(sides: Tensor) -> Tensor:
    """`atan(width / height)`, or 0 for a point."""
    # Not `abs`, whose gradient at a height of 0 is 0.
    width, height = torch.where(sides[..., 1:] < 0, -sides, sides).unbind(-1)
    return torch.atan2(width, torch.where((sides == 0).all(-1), 1, height))


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str, aligned: bool, metric: str) -> Tensor:
    pair = [boxes1, boxes2] if aligned else [boxes1.unsqueeze(-2), boxes2.unsqueeze(-3)]
    pair = [boxes if boxes.is_floating_point() or boxes.element_size() < 4 else wide(boxes) for boxes in pair]
    (low1, high1, sides1), (low2, high2, sides2) = (_read(boxes.to(working_dtype(*pair)), fmt) for boxes in pair)
    shared = area(_clamped(high1.minimum(high2) - low1.maximum(low2)))
    whole = whole_area(metric, shared, area(sides1), area(sides2))
    result = iou = torch.where(shared.isnan(), shared, _ratio(shared, whole))
    if metric in ("giou", "diou", "ciou"):
        hull = _clamped(high1.maximum(high2) - low1.minimum(low2))
        if metric == "giou":
            result = iou - _ratio(area(hull) - whole, area(hull))
        else:
            offset = ((low1 - low2) + (high1 - high2)) / 2
            result = iou - offset.square().sum(-1) / (hull.square().sum(-1) + GUARD)
    if metric == "ciou":
        mismatch = 4 / math.pi**2 * (diagonal_angle(sides1) - diagonal_angle(sides2)).square()
        result = result - _ratio(mismatch, 1 - iou + mismatch + GUARD).detach() * mismatch
    return result.to(overlap_dtype(boxes1, boxes2)).contiguous()
