"""torchvision's upright `box_iou` and its three relatives, each as one call of `box_iou`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood import ops
from boxwood._arguments import BOX_FORMATS
from boxwood._decompositions.box_iou import GUARD
from boxwood._integrations.boxes import records_gradients
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row


def _box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    return _overlap(boxes1, boxes2, "iou", fmt)


def _generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return _overlap(boxes1, boxes2, "giou")


def _distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float) -> Tensor:
    return _overlap(boxes1, boxes2, "diou", eps=eps)


def _complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float) -> Tensor:
    return _overlap(boxes1, boxes2, "ciou", eps=eps)


def _overlap(boxes1: Tensor, boxes2: Tensor, metric: str, fmt: str = "xyxy", eps: float = GUARD) -> Tensor:
    if not (isinstance(eps, float) and eps == GUARD):
        raise Declined("it has its own eps")
    if records_gradients(boxes1, boxes2):
        # Our operator saves both for backward. For some formats and dtypes torchvision does not, so they may change.
        boxes1, boxes2 = boxes1.clone(), boxes2.clone()
    return ops.box_iou(_as_read(boxes1), _as_read(boxes2), fmt, metric=metric)


def _as_read(boxes: Tensor) -> Tensor:
    """torchvision's result is at least float32. For integers, it has torch's default dtype."""
    if boxes.ndim < 2 or not (boxes.is_floating_point() or torch.get_default_dtype() == torch.float32):
        raise Declined("its boxes are unusual")
    return boxes.float() if boxes.dtype in (torch.float16, torch.bfloat16) else boxes


def _trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"boxes1": trial.boxes(generator, 3), "boxes2": trial.boxes(generator, 4) + 9}


def _is_upright(_boxes1: Tensor, _boxes2: Tensor, fmt: str = "xyxy") -> bool:
    """Rotated boxes reach our kernel through the dispatcher."""
    return fmt in BOX_FORMATS


def _row(name: str, ours: Function, *bypasses: str, applies: Function | None = None) -> Row:
    return Row(
        f"torchvision.ops.boxes:{name}",
        ours,
        _trial,
        bypasses=("_box_inter_union", "box_area", "_upcast", *bypasses),
        works_with=("autocast", "gradients", "torch.compile"),
        applies=applies,
    )


ROWS = [
    _row("box_iou", _box_iou, applies=_is_upright),
    _row("generalized_box_iou", _generalized_box_iou),
    _row("distance_box_iou", _distance_box_iou, "_box_diou_iou", "box_iou"),
    _row("complete_box_iou", _complete_box_iou, "_box_diou_iou", "box_iou"),
]
