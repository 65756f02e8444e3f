"""torchvision's `batched_nms`, as one operator that compares labels."""

from collections.abc import Iterator

import torch
import torchvision
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from boxwood import ops
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, ForExport, Row
from boxwood._integrations.torchvision.export import are_dynamic

_MOST_SHIFTED = 1000
"""With more boxes, torchvision loops over the labels, which cannot be exported."""


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    if (boxes.ndim, scores.ndim, idxs.ndim) != (2, 1, 1):
        raise Declined("its shapes are unusual")
    # torchvision takes labels on another device, and one label for all boxes.
    labels = idxs.to(boxes.device)
    if statically_known_true(labels.shape[0] == 1):
        labels = labels.expand(boxes.shape[0])
    return ops.batched_nms(boxes, scores, labels, iou_threshold)


def _shifted_apart(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Each label's boxes are moved clear of the others'.

    torchvision tells the exporter that its NMS keeps at least two boxes. Two spare points, which overlap nothing, make
    that true. With them there is also a largest coordinate.
    """
    boxes, scores, labels = (torch.cat([each.new_zeros(2, *each.shape[1:]), each]) for each in (boxes, scores, idxs))
    shifts = labels.to(boxes) * (boxes.max() - boxes.min() + 1)
    kept: Tensor = torchvision.ops.boxes.nms(boxes + shifts[:, None], scores, iou_threshold)
    return kept[kept >= 2] - 2


def _needs_shifting(boxes: Tensor, *_rest: object) -> bool:
    return are_dynamic(boxes.shape[0]) or boxes.shape[0] > _MOST_SHIFTED


def _trial(generator: torch.Generator) -> Iterator[Call]:
    boxes, scores = trial.boxes(generator, 30), trial.uniform(generator, 30)
    yield {"boxes": boxes, "scores": scores, "idxs": torch.arange(30) % 3, "iou_threshold": 0.4}


ROW = Row(
    "torchvision.ops.boxes:batched_nms",
    _batched_nms,
    _trial,
    bypasses=("nms", "_batched_nms_coordinate_trick", "_batched_nms_vanilla", "torchvision::nms"),
    works_with=("autocast", "gradients", "torch.compile"),
    for_export=ForExport(_shifted_apart, _needs_shifting),
)
