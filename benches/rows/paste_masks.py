"""Pasting the masks of Mask R-CNN and of a YOLO segmenter."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

import boxwood.ops

from .. import workloads
from ..row import (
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
from ..shapes import random_boxes, random_size

FULL_HD = (1_080, 1_920)


def pixel_difference(result: Tensor, expected: Tensor) -> str | None:
    """A value that is within rounding of the threshold may fall on either side of it."""
    strays = int((result != expected).count_nonzero())
    return f"{strays:,} pixels" if strays > 1e-5 * int(expected.count_nonzero()) else None


def as_torchvision(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float | None) -> Tensor:
    """Its rule, with the padding of the masks and the rounding of the boxes, which are timed too."""
    padded = torch.nn.functional.pad(masks, [1] * 4)
    near, far = boxes[:, :2], boxes[:, 2:]
    centres, reaches = (near + far) / 2, (far - near) / 2 * (padded.shape[2] / masks.shape[2])
    whole = torch.cat([(centres - reaches).long(), (centres + reaches).long() + 1], 1)
    return boxwood.ops.paste_masks(padded, whole, size, threshold, "border")


def by_torchvision(masks: Tensor, boxes: Tensor, size: tuple[int, int], threshold: float | None) -> Tensor:
    pasted: Tensor = paste_masks_in_image(masks[:, None], boxes, size)[:, 0]
    return pasted if threshold is None else pasted > threshold


def mask_head(threshold: float | None) -> Contest:
    masks, boxes, size = workloads.mask_head()
    contestants = [
        Contestant(BOXWOOD, "ours", bound(as_torchvision, masks, boxes, size, threshold)),
        Contestant(TORCHVISION, "peer", bound(by_torchvision, masks, boxes, size, threshold)),
    ]
    contest = partial(Contest, [masks, boxes], contestants)
    return contest() if threshold is None else contest(pixel_difference)


def from_prototypes(prototypes: Tensor, coefficients: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """The prototypes are square, and cover an image that was padded above and below."""
    side = prototypes.shape[1]
    padding = (side - side * size[0] // size[1]) // 2
    shown = prototypes[:, padding : side - padding]
    logits = (coefficients @ shown.flatten(1)).unflatten(1, shown.shape[1:])
    frame = boxes.new_tensor([0, 0, size[1], size[0]]).expand_as(boxes)
    return boxwood.ops.paste_masks(logits, frame, size, 0.0, "border", clip=boxes + 0.5)


def prototypes(is_native: bool) -> Contest:
    maps, coefficients, boxes, size = workloads.prototypes()
    if is_native:
        boxes, size = boxes * torch.tensor([FULL_HD[1] / size[1], FULL_HD[0] / size[0]]).repeat(2), FULL_HD
    arguments = maps, coefficients, boxes, size

    def prepare_peer() -> Call:
        ops = import_module("ultralytics.utils.ops")
        return partial(ops.process_mask_native if is_native else partial(ops.process_mask, upsample=True), *arguments)

    ours = Contestant(BOXWOOD, "ours", bound(from_prototypes, *arguments))
    return Contest(arguments[:3], [ours, cpu_peer(ULTRALYTICS, prepare_peer, "ultralytics")], pixel_difference)


def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    masks, boxes, size = workloads.mask_head(50 * multiple)
    return [masks, boxes], bound(boxwood.ops.paste_masks, masks, boxes, size, 0.5)


def random_masks() -> Pair:
    count, side, height, width = map(random_size, (60, 112, 600, 600))
    arguments = torch.rand(count, side, side), random_boxes(count, width, height), (height, width), None
    return partial(as_torchvision, *arguments), partial(by_torchvision, *arguments)


def far_boxes(multiple: int) -> Cliff:
    """Boxes a million times the image's size, beside ones that just cover it."""
    masks, _, size = workloads.mask_head(2 * multiple)
    frames = torch.tensor([0.0, 0, size[1], size[0]]).expand(len(masks), 4)
    hard, ordinary = (partial(boxwood.ops.paste_masks, masks, boxes, size, 0.5) for boxes in (1e6 * frames, frames))
    return Cliff(hard, ordinary, [masks, frames], most=1.5)


ROWS = [
    Row("paste_masks mask_head", partial(mask_head, None), [Target(TORCHVISION, 10)]).with_headline(
        "paste_masks in Mask R-CNN"
    ),
    Row("paste_masks mask_head threshold", partial(mask_head, 0.5), [Target(TORCHVISION, 30)]),
    Row("paste_masks prototypes", partial(prototypes, False), [Target(ULTRALYTICS, 20)]),
    Row("paste_masks prototypes 1080p", partial(prototypes, True), [Target(ULTRALYTICS, 40)]),
    scaling_row("paste_masks scaling masks", at_scale),
]
SWEEP = {"paste_masks": random_masks}
CLIFFS = {"paste_masks of boxes far beyond the image": far_boxes}
PEER_PACKAGES = ["ultralytics", "ultralytics-opencv-headless"]
