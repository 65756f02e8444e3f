"""assign_task_aligned."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import boxwood.ops
from boxwood._integrations.ultralytics import assignment

from .. import workloads
from ..row import (
    BOXWOOD,
    ULTRALYTICS,
    Call,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    float_difference,
    scaling_row,
)
from ..shapes import random_size

PATCHED = "patched Ultralytics"
CLASSES, STRIDES = 80, (8, 16, 32)


def predictions(truth: Tensor, side: int = 640) -> list[Tensor]:
    """The operator's five tensors. Each side of a predicted box is one to three cells from its point."""
    axes = [torch.arange(stride / 2, side, stride) for stride in STRIDES]
    points = torch.cat([torch.cartesian_prod(axis, axis).flip(1) for axis in axes])
    strides = torch.cat([torch.full((len(axis) ** 2, 1), stride) for axis, stride in zip(axes, STRIDES, strict=True)])
    near, far = strides * (1 + 2 * torch.rand(2, len(truth), len(points), 2))
    boxes = torch.cat([points - near, points + far], 2)
    if truth.shape[2] == 5:
        boxes = workloads.turned(boxes.flatten(0, 1)).unflatten(0, boxes.shape[:2])
    return [torch.rand(*boxes.shape[:2], CLASSES), boxes, points, truth, torch.randint(CLASSES, truth.shape[:2])]


def in_ultralytics(patched: bool, scores: Tensor, boxes: Tensor, points: Tensor, truth: Tensor, labels: Tensor) -> Call:
    library, is_rotated = import_module("ultralytics.utils.tal"), truth.shape[2] == 5
    kind = library.RotatedTaskAlignedAssigner if is_rotated else library.TaskAlignedAssigner
    # With such a stride, it widens no box.
    assigner = kind(10, CLASSES, 0.5, 6.0, stride=[0])
    assigner.bs, assigner.n_max_boxes = labels.shape
    if is_rotated:
        boxes, truth = (torch.cat([each[..., :4], -each[..., 4:].deg2rad()], 2) for each in (boxes, truth))
    forward = partial(assignment.ROW.forms[0], assigner) if patched else assigner._forward
    return partial(forward, scores, boxes, points, labels[..., None].float(), truth, torch.ones(*labels.shape, 1))


def operator(tensors: list[Tensor]) -> Callable[[], Call]:
    metric = "probiou" if tensors[3].shape[2] == 5 else "ciou"
    return bound(boxwood.ops.assign_task_aligned, *tensors, metric=metric, eps=1e-9, positive_only=True)


def difference(result: Any, expected: Any) -> str | None:
    """In the targets, since Ultralytics' matches are arbitrary where those are 0."""
    return float_difference(*(each[1] if len(each) == 2 else each[2].sum(2) for each in (result, expected)))


def contest(draw: Callable[[], Tensor]) -> Contest:
    tensors = predictions(draw())
    contestants = [
        Contestant(PATCHED, "ours", partial(in_ultralytics, True, *tensors), needs=["ultralytics"]),
        Contestant(ULTRALYTICS, "peer", partial(in_ultralytics, False, *tensors), needs=["ultralytics"]),
    ]
    return Contest(tensors, [Contestant(BOXWOOD, "ours", operator(tensors)), *contestants], difference)


def turned_crowd() -> Tensor:
    return torch.stack([workloads.turned(boxes) for boxes in workloads.crowd()])


def large_objects(objects: int = 8, images: int = 16) -> Tensor:
    return torch.stack([workloads.scattered_boxes(objects, 640, 640, 20, 500) for _ in range(images)])


def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    """More objects in a larger image."""
    side = round(640 * multiple**0.5)
    tensors = predictions(workloads.scattered_boxes(400 * multiple, side, side, 10, 48)[None], side)
    return tensors, operator(tensors)


def random_pair() -> Pair:
    tensors = predictions(large_objects(random_size(100), random_size(8)))
    return in_ultralytics(True, *tensors), in_ultralytics(False, *tensors)


ON_A_CROWD = [
    target
    for subject in (BOXWOOD, PATCHED)
    for target in (Target(ULTRALYTICS, 20, subject), Target(ULTRALYTICS, 0.05, subject, at_most="memory"))
]
ROWS = [
    Row("assign_task_aligned crowd", partial(contest, workloads.crowd), ON_A_CROWD).with_headline(
        "YOLO's assignment of 400 objects in each of two images"
    ),
    Row("assign_task_aligned rotated crowd", partial(contest, turned_crowd), ON_A_CROWD),
    Row("assign_task_aligned eight objects", partial(contest, large_objects), [Target(ULTRALYTICS, 1, PATCHED)]),
    scaling_row("assign_task_aligned scaling objects and points", at_scale),
]
SWEEP = {"assign_task_aligned": random_pair}
