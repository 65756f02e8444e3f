"""The matrices of overlaps with which validation matches detections to the truth.

Ultralytics adds `eps` to its divisors. Calls in which that could show, such as on normalised boxes, are left to it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import in_degrees

_LARGEST_EPS = 1e-7
# In float32, that much changes no number from this on.
_LEAST_AREA = 2


def _are_tables(columns: int, *tables: Any) -> bool:
    return all(
        isinstance(table, Tensor) and table.shape[1:] == (columns,) and table.dtype == torch.float32 for table in tables
    )


def _are_large(sides: Tensor) -> bool:
    return bool((sides[:, 0].clamp(min=0) * sides[:, 1] >= _LEAST_AREA).all())


def box_iou(box1: Tensor, box2: Tensor, eps: float) -> Tensor | None:
    # A union is at least as large as its first box.
    if eps > _LARGEST_EPS or not (_are_tables(4, box1, box2) and _are_large(box1[:, 2:] - box1[:, :2])):
        return None
    return ops.box_iou(box1, box2)


def batch_probiou(obb1: Tensor, obb2: Tensor, eps: float) -> Tensor | None:
    if eps > _LARGEST_EPS or not (_are_tables(5, obb1, obb2) and _are_large(obb1[:, 2:4])):
        return None
    return ops.box_iou_rotated(in_degrees(obb1), in_degrees(obb2), metric="probiou")


def mask_iou(mask1: Tensor, mask2: Tensor, eps: float) -> Tensor | None:
    """Each row is a flattened mask of zeros and ones."""
    if eps > _LARGEST_EPS or not _are_tables(mask1.shape[-1], mask1, mask2):
        return None
    return ops.mask_iou(mask1[:, None], mask2[:, None])


def _uniform(generator: torch.Generator, columns: int) -> list[Tensor]:
    return [torch.rand(count, columns, generator=generator, dtype=torch.float32) for count in (3, 4)]


def box_trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    first, second = (10 * numbers + torch.tensor([0, 0, 12, 12]) for numbers in _uniform(generator, 4))
    yield {"box1": first, "box2": second}


def rotated_trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    first, second = (10 * numbers + 2 for numbers in _uniform(generator, 5))
    yield {"obb1": first, "obb2": second}


def mask_trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    first, second = (numbers.round() for numbers in _uniform(generator, 30))
    yield {"mask1": first, "mask2": second}
