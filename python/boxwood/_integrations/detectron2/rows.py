"""detectron2's matrices of overlaps, and its pasting of masks."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import just_below
from boxwood._integrations.deferred.rows import tensors_in
from boxwood._integrations.detectron2 import BOXES, MASKS
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row


def _overlaps(first: Tensor, second: Tensor, metric: str) -> Tensor:
    if not first.dtype == second.dtype == torch.float32:
        raise Declined("its boxes are not float32")
    overlaps = ops.box_iou(first, second, metric=metric)
    # detectron2 gives 0 for a box with a NaN. Looking for one would wait for a GPU.
    return overlaps if first.is_cpu and (first.sum() + second.sum()).isfinite() else overlaps.nan_to_num_(0)


def _iou(boxes1: Any, boxes2: Any) -> Tensor:
    return _overlaps(boxes1.tensor, boxes2.tensor, "iou")


def _over_second_area(boxes1: Any, boxes2: Any) -> Tensor:
    return _overlaps(boxes2.tensor, boxes1.tensor, "iof").T.contiguous()


def _paste(masks: Tensor, boxes: Any, image_shape: Sequence[int], threshold: float) -> Tensor:
    boxes = boxes if isinstance(boxes, Tensor) else boxes.tensor
    if threshold <= 0:
        raise Declined("its threshold is not above 0")
    if len(masks) == 0 or masks.ndim != 3 or masks.shape[1] != masks.shape[2] or masks.element_size() == 2:
        raise Declined("its masks are none, not square, or of a half type")
    # On a CPU, detectron2 stops a pixel beyond the box, even if the mask has not faded out yet.
    clip = torch.cat([boxes[:, :2].floor() - 1, boxes[:, 2:].ceil() + 1], 1) if boxes.is_cpu else None
    return ops.paste_masks(masks, boxes, (int(image_shape[0]), int(image_shape[1])), just_below(threshold), clip=clip)


def _overlaps_trial(generator: torch.Generator) -> Iterator[Call]:
    boxes = sys.modules[BOXES].Boxes
    yield {"boxes1": boxes(trial.boxes(generator, 3)), "boxes2": boxes(trial.boxes(generator, 4) + 9)}


def _paste_trial(generator: torch.Generator) -> Iterator[Call]:
    for threshold in 0.5, 0.05:
        masks, boxes = trial.uniform(generator, 2, 3, 3), trial.boxes(generator, 2)
        yield {"masks": masks, "boxes": boxes, "image_shape": (20, 26), "threshold": threshold}


_AREAS = "pairwise_intersection", "Boxes.area"

ROWS = [
    Row(f"{BOXES}:pairwise_iou", _iou, _overlaps_trial, _AREAS, ("autocast",), reads=tensors_in),
    Row(f"{BOXES}:pairwise_ioa", _over_second_area, _overlaps_trial, _AREAS, ("autocast",), reads=tensors_in),
    Row(
        f"{MASKS}:paste_masks_in_image",
        _paste,
        _paste_trial,
        ("_do_paste_mask", "torch.nn.functional:grid_sample"),
        ("autocast", "gradients"),
        reads=tensors_in,
    ),
]
