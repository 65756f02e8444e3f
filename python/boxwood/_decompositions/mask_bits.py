"""`masks_to_boxes` and `mask_iou` in plain ATen."""

import torch
from torch import Tensor

from boxwood._decompositions.box_iou import whole_area
from boxwood._decompositions.precision import wide


def _ends(is_filled: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the last true place in each row, or zeros. Counting, unlike `argmax`, takes rows of no length."""
    so_far, total = is_filled.cumsum(1), is_filled.sum(1, keepdim=True)
    return (so_far < total.clamp(max=1)).sum(1), (so_far < total).sum(1)


def _inside(masks: Tensor, threshold: float | None) -> Tensor:
    masks = masks[:, 0] if masks.ndim == 4 else masks
    if threshold is None or masks.dtype == torch.bool:
        return masks != 0
    return (masks if masks.is_floating_point() else wide(masks)) > threshold


def _marked(rows: Tensor, masks: Tensor, threshold: float | None, strict: bool) -> Tensor:
    """`rows`, with NaN in those of the masks that a kernel on the CPU would refuse."""
    if not (strict and threshold is None and masks.is_floating_point()):
        return rows
    are_whole = ((masks >= 0) & (masks - masks.floor() == 0)).flatten(1).all(1, keepdim=True)
    return torch.where(are_whole, rows, torch.nan)


def masks_to_boxes(masks: Tensor, threshold: float | None = None, strict: bool = False) -> Tensor:
    inside = _inside(masks, threshold)
    (x1, x2), (y1, y2) = _ends(inside.any(1)), _ends(inside.any(2))
    return _marked(torch.stack([x1, y1, x2, y2], 1).float(), masks, threshold, strict)


def mask_iou(
    masks1: Tensor, masks2: Tensor, metric: str, threshold: float | None = None, strict: bool = False
) -> Tensor:
    # float32 would stop counting exactly at 2^24 pixels, and autocast far sooner.
    first, second = (wide(_inside(masks, threshold).flatten(1)) for masks in (masks1, masks2))
    rows = _marked(first.sum(1, keepdim=True), masks1, threshold, strict)
    columns = _marked(second.sum(1, keepdim=True), masks2, threshold, strict).T
    # Whichever areas the metric takes, a refused mask spoils its overlaps.
    shared = first @ second.T + 0 * (rows + columns)
    return (shared / whole_area(metric, shared, rows, columns).clamp(min=1)).float()
