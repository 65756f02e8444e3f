"""The operators on packed masks: masks_to_boxes, mask_iou and mask_nms."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

import boxwood.ops

from .. import workloads
from ..row import (
    BEST_PEER,
    BOXWOOD,
    TORCHVISION,
    ULTRALYTICS,
    Call,
    Cliff,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    cpu_peer,
    scaling_row,
)
from ..shapes import random_size
from ..suppression import kept_difference

NMS_THRESHOLD = 0.5


def pasted(count: int = 100) -> Tensor:
    """Mask R-CNN's masks at the size of the image, as bool. They are pasted a few at a time, to spare memory."""
    masks, boxes, size = workloads.mask_head(count)
    parts = zip(masks[:, None].split(20), boxes.split(20), strict=True)
    return torch.cat([paste_masks_in_image(*part, size)[:, 0] > 0.5 for part in parts])


def to_boxes() -> Contest:
    masks = pasted()
    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.masks_to_boxes, masks))
    return Contest([masks], [ours, Contestant(TORCHVISION, "peer", bound(torchvision.ops.masks_to_boxes, masks))])


def iou_peers(masks: Tensor) -> list[Contestant]:
    """Each starts from dense masks, in the layout that it asks for, and converts them once."""

    def supervision() -> Call:
        from supervision import mask_iou_batch

        array = masks.numpy()
        return partial(mask_iou_batch, array, array)

    def pycocotools() -> Call:
        from pycocotools import mask as coco

        by_column = np.asfortranarray(masks.permute(1, 2, 0).byte().numpy())
        return lambda: coco.iou(runs := coco.encode(by_column), runs, [False] * len(runs))

    def ultralytics() -> Call:
        from ultralytics.utils.metrics import mask_iou

        return lambda: mask_iou(rows := masks.flatten(1).float(), rows)

    return [
        cpu_peer("supervision", supervision, "supervision"),
        cpu_peer("pycocotools", pycocotools, "pycocotools"),
        Contestant(ULTRALYTICS, "peer", ultralytics, needs=["ultralytics"]),
    ]


def iou() -> Contest:
    masks = pasted()
    return Contest([masks], [Contestant(BOXWOOD, "ours", bound(boxwood.ops.mask_iou, masks, masks)), *iou_peers(masks)])


def nms() -> Contest:
    """Each of 25 objects is found four times, a few pixels apart."""
    objects = pasted(25)
    masks = torch.cat([objects.roll((shift, -shift), (1, 2)) for shift in (0, 2, 5, 11)])
    scores = torch.rand(len(masks))

    def supervision() -> Call:
        from supervision import Detections

        corners, rows = torchvision.ops.masks_to_boxes(masks).numpy(), {"row": np.arange(len(masks))}
        found = Detections(corners, mask=masks.numpy(), confidence=scores.numpy(), data=rows)

        def call() -> Any:
            kept = found.with_nms(NMS_THRESHOLD, class_agnostic=True, overlap_on="mask")
            return kept.data["row"][np.argsort(-kept.confidence)]

        return call

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.mask_nms, masks, scores, NMS_THRESHOLD))
    peer = cpu_peer("supervision", supervision, "supervision")
    return Contest([masks, scores], [ours, peer], partial(kept_difference, scores))


def iou_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    """Predictions against the truth, both of which are too large for a cache. A multiple is of the pixels."""
    operands = [pasted(count).repeat(1, multiple, 1) for count in (50, 10)]
    return operands, bound(boxwood.ops.mask_iou, *operands)


def ellipses(count: int, height: int, width: int) -> Tensor:
    x, y, across, down = torch.rand(4, count, 1, 1)
    columns, rows = (torch.linspace(0, 1, width) - x) / across, (torch.linspace(0, 1, height)[:, None] - y) / down
    return columns.square() < 0.04 - rows.square()


def random_masks() -> Pair:
    masks = ellipses(random_size(100), random_size(600), random_size(600))
    masks = masks.to(random.choice([torch.bool, torch.bool, torch.uint8, torch.int64, torch.float32]))
    masks = workloads.stored_as(masks, random.choice([(0, 1, 2), (0, 1, 2), (0, 2, 1), (1, 2, 0)]))
    masks = masks[..., :: random.choice([1, 1, 1, 2])]
    return partial(boxwood.ops.masks_to_boxes, masks[:, None]), partial(torchvision.ops.masks_to_boxes, masks)


# The same number of pixels as the given masks in a harder form, and how many times as long that may take.
HARD_FORMS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "full masks": (torch.ones_like, 4),  # Every pair of masks meets everywhere.
    "masks by column": (lambda masks: workloads.stored_as(masks, (0, 2, 1)), 1.5),
    "interleaved masks": (lambda masks: workloads.stored_as(masks, (1, 2, 0)), 4),
    "cropped masks": (lambda masks: torch.nn.functional.pad(masks, (1, 1))[..., 1:-1], 3),
    "every other column": (lambda masks: masks.repeat_interleave(2, 2)[..., ::2], 4),
    "narrow images": (lambda masks: masks.view(len(masks), -1, 4), 2),
}
CALLS: dict[str, Callable[[Tensor], Tensor]] = {
    "masks_to_boxes": boxwood.ops.masks_to_boxes,
    "mask_iou": lambda masks: boxwood.ops.mask_iou(masks, masks),
    "mask_nms": lambda masks: boxwood.ops.mask_nms(masks, torch.arange(len(masks)), NMS_THRESHOLD),
}


def hard_form(name: str, change: Callable[[Tensor], Tensor], most: float, multiple: int) -> Cliff:
    masks = ellipses(60, 100 * multiple, 1_332)
    hard = change(masks)
    return Cliff(partial(CALLS[name], hard), partial(CALLS[name], masks), [hard], most)


def many_small_masks(multiple: int) -> Cliff:
    small, large = ellipses(10_000 * multiple, 28, 28), ellipses(10 * multiple, 784, 1_000)
    return Cliff(*(partial(boxwood.ops.masks_to_boxes, masks) for masks in (small, large)), [small], most=5)


ROWS = [
    Row("masks_to_boxes mask_head", to_boxes, [Target(TORCHVISION, 20)]),
    Row("mask_iou mask_head", iou, [Target(BEST_PEER, 6)]),
    Row("mask_nms mask_head", nms, [Target(BEST_PEER, 6)]),
    scaling_row("mask_iou scaling pixels", iou_at_scale),
]
SWEEP = {"masks_to_boxes": random_masks}
PEER_PACKAGES = ["pycocotools", "supervision", "ultralytics-opencv-headless"]
CLIFFS = {
    "masks_to_boxes of many small masks": many_small_masks,
    **{f"{name} of {form}": partial(hard_form, name, *HARD_FORMS[form]) for name in CALLS for form in HARD_FORMS},
}
