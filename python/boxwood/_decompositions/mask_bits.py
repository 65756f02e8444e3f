"""`masks_to_boxes` and `mask_iou` in plain ATen."""

import torch
from torch import Tensor

from boxwood._decompositions.box_iou import whole_area
from boxwood._decompositions.precision import wide


def _ends(is_filled: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the last true place in each row, or zeros. Counting, unlike `argmax`, takes rows of no length."""
    so_far, total = is_filled.cumsum(1), is_filled.sum(1, keepdim=True)
    return (so_far < total.clamp(max=1)).sum(1), (so_far < total).sum(1)


def masks_to_boxes(masks: Tensor) -> Tensor:
    inside = masks != 0
    (x1, x2), (y1, y2) = _ends(inside.any(1)), _ends(inside.any(2))
    return torch.stack([x1, y1, x2, y2], 1).float()


def mask_iou(masks1: Tensor, masks2: Tensor, metric: str) -> Tensor:
    # float32 would stop counting exactly at 2^24 pixels, and autocast far sooner.
    first, second = (wide((masks != 0).flatten(1)) for masks in (masks1, masks2))
    shared, rows, columns = first @ second.T, first.sum(1, keepdim=True), second.sum(1)
    return (shared / whole_area(metric, shared, rows, columns).clamp(min=1)).float()
