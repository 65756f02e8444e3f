"""The matrices of overlaps with which validation matches detections to the truth.

Ultralytics adds `eps` to its divisors. Calls in which that could show, such as on normalised boxes, are left to it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import in_degrees
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row

_LARGEST_EPS = 1e-7
LEAST_AREA = 2
"""In float32, that `eps` changes no number from this on."""
_FEWEST_COLUMNS, _MOST_SHORT_ROWS = 4, 2000
"""Our ProbIoU pays for each row of the result, which shows if the rows are shorter and more than this."""


def _expect_tables(columns: int, eps: float, *tables: Any) -> None:
    if not all(
        isinstance(each, Tensor) and each.shape[1:] == (columns,) and each.dtype == torch.float32 for each in tables
    ):
        raise Declined("its arguments are not tables of float32")
    if not 0 < eps <= _LARGEST_EPS:
        raise Declined("it has its own eps")
    if not tables[0].is_cpu:
        raise Declined("checking its input would wait for the GPU")


def are_large(sides: Tensor, least_area: float = LEAST_AREA) -> Tensor:
    """Of `[..., 2]` widths and heights."""
    return sides[..., 0].clamp(min=0) * sides[..., 1] >= least_area


def _expect_large(sides: Tensor) -> None:
    if not are_large(sides).all():
        raise Declined("a box is smaller than two pixels")


def _box_iou(box1: Tensor, box2: Tensor, eps: float) -> Tensor:
    _expect_tables(4, eps, box1, box2)
    _expect_large(box1[:, 2:] - box1[:, :2])  # A union is at least as large as its first box.
    return ops.box_iou(box1, box2)


def _batch_probiou(obb1: Tensor, obb2: Tensor, eps: float) -> Tensor:
    _expect_tables(5, eps, obb1, obb2)
    if len(obb2) < _FEWEST_COLUMNS and len(obb1) > _MOST_SHORT_ROWS:
        raise Declined("the original is faster for many boxes against few")
    _expect_large(torch.cat([obb1, obb2])[:, 2:4])
    exact = ops.box_iou_rotated(in_degrees(obb1), in_degrees(obb2), metric="probiou")
    # ProbIoU is 1 - sqrt(1 - b), for the Bhattacharyya coefficient b. Ultralytics keeps b below 1 - eps and adds eps
    # under the root, so that distant boxes get exactly 0, and equal ones 0.9995.
    coefficient = exact.mul_(2 - exact).clamp_(max=1 - eps)
    return coefficient.neg_().add_(1).add_(eps).sqrt_().neg_().add_(1)


def _box_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"box1": trial.boxes(generator, 3), "box2": trial.boxes(generator, 4)}


def _rotated_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"obb1": 10 * trial.uniform(generator, 3, 5) + 2, "obb2": 10 * trial.uniform(generator, 4, 5) + 2}


ROWS = [
    Row("ultralytics.utils.metrics:box_iou", _box_iou, _box_trial),
    Row("ultralytics.utils.metrics:batch_probiou", _batch_probiou, _rotated_trial, ("_get_covariance_matrix",)),
]
