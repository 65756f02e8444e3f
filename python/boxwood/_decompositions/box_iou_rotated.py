"""The overlap of rotated boxes, by the methods of `rotated.rs` and `gaussian.rs` in `rust_src/geometry/`.

Every case that a formula does not cover is kept out of it beforehand, or autograd would multiply its NaN by zero.
"""

import torch
from torch import Tensor

from boxwood._decompositions.box_iou import whole_area
from boxwood._decompositions.precision import overlap_dtype, wide


def direction(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y of a box's width. Half turns are taken out first, so that they are exact."""
    degrees = torch.fmod(degrees, 360)
    half_turns = (degrees.detach() / 180).round()
    radians, sign = torch.deg2rad(degrees - 180 * half_turns), 1 - 2 * (half_turns % 2)
    return sign * radians.cos(), -sign * radians.sin()


def _read(boxes: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    boxes = wide(boxes)
    is_valid = boxes.isfinite().all(-1) & (boxes[..., 2] > 0) & (boxes[..., 3] > 0)
    return is_valid, torch.where(is_valid[..., None], boxes, 1).unbind(-1)


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    return value.minimum(limit).maximum(-limit)


def _swept(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`∫ x dy` along each edge, with x clamped to ±a and y to ±b."""
    start, end = _clamp(y0, b), _clamp(y1, b)
    is_cut = (start != end) & ((start != y0) | (end != y1))
    slope = torch.where(is_cut, x1 - x0, 0) / torch.where(is_cut, y1 - y0, 1)
    first, last = x0 + (start - y0) * slope, x1 + (end - y1) * slope
    near, far = _clamp(first, a), _clamp(last, a)
    crosses = (near != far) & ((near != first) | (far != last))
    integral = (far - near) * (far + near) / 2 + far * (last - far) - near * (first - near)
    mean = torch.where(crosses, integral / torch.where(crosses, last - first, 1), (near + far) / 2)
    return (end - start) * mean


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool, metric: str = "iou") -> Tensor:
    pairs = (boxes1, boxes2) if aligned else (boxes1.unsqueeze(-2), boxes2.unsqueeze(-3))
    (valid1, (x1, y1, w1, h1, degrees1)), (valid2, (x2, y2, w2, h2, degrees2)) = map(_read, pairs)
    unit = w1.maximum(h1).maximum(w2.maximum(h2)).detach()
    halves = [side / unit / 2 for side in (w1, h1, w2, h2)]
    # Far apart is far enough, and keeps the sums finite.
    across, down = ((x2 - x1) / unit).clamp(-8, 8), ((y2 - y1) / unit).clamp(-8, 8)
    (cos1, sin1), (cos2, sin2) = direction(degrees1), direction(degrees2)
    # The second box as the first sees it.
    centre = across * cos1 + down * sin1, down * cos1 - across * sin1
    turn = cos2 * cos1 + sin2 * sin1, sin2 * cos1 - cos2 * sin1
    result = _probiou(halves, centre, turn) if metric == "probiou" else _share(halves, centre, turn, metric)
    return torch.where(valid1 & valid2, result, 0).to(overlap_dtype(boxes1, boxes2)).contiguous()


def _share(halves: list[Tensor], centre: tuple[Tensor, Tensor], turn: tuple[Tensor, Tensor], metric: str) -> Tensor:
    (a, b, w, h), (x, y), (cos, sin) = halves, centre, turn
    along, aside = torch.stack([w, w, -w, -w]), torch.stack([-h, h, h, -h])
    xs, ys = x + (along * cos - aside * sin), y + (along * sin + aside * cos)
    shared = _swept(xs, ys, xs.roll(-1, 0), ys.roll(-1, 0), a, b).sum(0)
    overlaps = (
        (x.abs() < a + cos.abs() * w + sin.abs() * h)
        & (y.abs() < b + sin.abs() * w + cos.abs() * h)
        & ((x * cos + y * sin).abs() < w + cos.abs() * a + sin.abs() * b)
        & ((y * cos - x * sin).abs() < h + sin.abs() * a + cos.abs() * b)
        & (shared > 0)
    )
    return torch.where(overlaps, shared / torch.where(overlaps, whole_area(metric, shared, 4 * a * b, 4 * w * h), 1), 0)


def _probiou(halves: list[Tensor], centre: tuple[Tensor, Tensor], turn: tuple[Tensor, Tensor]) -> Tensor:
    (a, b, w, h), (x, y), (cos, sin) = halves, centre, turn
    has_area = (a * b) * (w * h) > 0
    product = torch.where(has_area, 4 * (a * b) * (w * h), 1)
    excess = (a * b - w * h) ** 2 + ((a * h - b * w) * cos) ** 2 + ((a * w - b * h) * sin) ** 2
    spread = (b * x) ** 2 + (a * y) ** 2 + (h * (x * cos + y * sin)) ** 2 + (w * (y * cos - x * sin)) ** 2
    separation = 0.75 * spread / (product + excess)
    distance = separation + torch.log1p(excess / product) / 2
    hellinger = (-torch.expm1(-torch.where(distance > 0, distance, 1))).sqrt()
    probiou = torch.where(distance > 0, torch.exp(-distance) / (1 + hellinger), 1)
    return torch.where(has_area & (separation < 80), probiou, 0)
