"""The loss of YOLO's masks. Ultralytics takes it over whole maps and then crops, and this reads only the boxes."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from boxwood._integrations.boxes import widened
from boxwood._integrations.host import beside, on_host, row_beside, starts_of_runs
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row
from boxwood._integrations.ultralytics.windows import logits_in_windows, pixel_bounds

_MODULE = "ultralytics.utils.loss"
_GATHERING, _LARGEST_SHARE = 12, 0.6
"""Gathering a box's prototypes costs as much as so many masks in it. All must cost at most this share of whole maps."""


def _mask_loss(
    self: Any,
    fg_mask: Tensor,
    masks: Tensor,
    target_gt_idx: Tensor,
    target_bboxes: Tensor,
    batch_idx: Tensor,
    proto: Tensor,
    pred_masks: Tensor,
    imgsz: Tensor,
) -> Tensor:
    size, chosen = proto.shape[2:], fg_mask.nonzero(as_tuple=True)
    if masks.shape[1:] != size or not len(chosen[0]):
        raise Declined("it has no masks in the size of the prototypes")
    shares = target_bboxes[chosen] / imgsz.flip(0).repeat(2)
    boxes, areas = shares * row_beside([size[1], size[0]] * 2, proto), (shares[:, 2:] - shares[:, :2]).prod(1)
    total = widened(proto.detach()).sum() + widened(pred_masks.detach()).sum()
    in_images, of_objects, corners, owners, is_finite = on_host(
        chosen[0], target_gt_idx[chosen], boxes, batch_idx.to(proto.device).flatten(), total.isfinite()
    )
    if not is_finite:
        raise Declined("a prediction is not finite")  # Cropping by a product lets it through from anywhere.

    order = np.lexsort([of_objects, in_images])
    images, objects = in_images[order].astype(np.int64), of_objects[order].astype(np.int64)
    bounds, places = pixel_bounds(corners[order], size), beside(order, proto)
    starts, pixels = starts_of_runs(images, objects, *bounds.T), (bounds[:, 2:] - bounds[:, :2]).prod(1)
    if pixels.sum() + _GATHERING * pixels[starts].sum() > _LARGEST_SHARE * len(order) * size.numel():
        raise Declined("the original is as fast on boxes that fill most of the image")
    coefficients, areas = pred_masks[chosen[0][places], chosen[1][places]], areas[places]
    # Either each image has one map, of its objects' numbers from 1, or each object has a map of its own.
    by_image = np.argsort(owners, kind="stable")
    maps = beside(images if self.overlap else by_image[owners[by_image].searchsorted(images) + objects], proto)
    numbers, edges = beside(objects + 1, proto), beside(bounds, proto).int()

    losses = []
    for batch, logits in logits_in_windows(proto, coefficients, images, bounds, starts):
        first = batch.masks[:, :1]
        truth = masks.flatten(1)[maps[first], batch.places]
        truth = (truth == numbers[first]).float() if self.overlap else truth
        errors = binary_cross_entropy_with_logits(logits, truth[:, None].expand_as(logits), reduction="none")
        means = (errors * batch.inside(edges[first]).to(errors.dtype)).sum(2) / size.numel()
        losses.append((means / areas[batch.masks]).masked_fill(batch.is_padding, 0).sum())
    return torch.stack(losses).sum() / len(order)


def _trial(generator: torch.Generator) -> Iterator[Call]:
    kind = import_module(_MODULE).v8SegmentationLoss
    for overlap in (True, False):
        objects = (2 * trial.uniform(generator, 2, 9)).long()
        yield {
            "self": trial.blank(kind, overlap=overlap),
            "fg_mask": trial.uniform(generator, 2, 9) < 0.6,
            "masks": (3 * trial.uniform(generator, 2, 18, 24)).floor()
            if overlap
            else trial.uniform(generator, 4, 18, 24),
            "target_gt_idx": objects,
            "target_bboxes": (trial.boxes(generator, 2) / 3)[objects],
            "batch_idx": torch.tensor([[0], [0], [1], [1]]),
            "proto": trial.uniform(generator, 2, 3, 18, 24),
            "pred_masks": trial.uniform(generator, 2, 9, 3) - 0.5,
            "imgsz": torch.tensor([24, 32], dtype=torch.float32),
        }


ROW = Row(
    f"{_MODULE}:v8SegmentationLoss.calculate_segmentation_loss",
    _mask_loss,
    _trial,
    (
        "self.single_mask_loss",
        "crop_mask",
        "xyxy2xywh",
        "ultralytics.utils.ops:empty_like",
        "torch:einsum",
        "torch.nn.functional:binary_cross_entropy_with_logits",
    ),
    works_with=("autocast", "gradients"),
)
