"""Pasting and measuring masks, on an image of a quarter the height and width of Mask R-CNN's."""

from functools import partial

import torch
from torch import Tensor

import boxwood.numpy
from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ..job import Job, Rivals
from ..plain import Plain

COUNT, SIZE = 40, (200, 332)


def mask_head() -> tuple[Tensor, Tensor]:
    masks, boxes, _ = workloads.mask_head(COUNT)
    return masks, boxes / 4


def pasted() -> Tensor:
    return torch.from_numpy(boxwood.numpy.paste_masks(*(each.numpy() for each in mask_head()), SIZE, 0.5)).clone()


def paste(_images: int) -> Rivals:
    masks, boxes = mask_head()

    def plain(device: Plain) -> DeviceTensor:
        result = device.empty(COUNT, *SIZE)
        device.launch("plain_paste_masks", result.twin.numel(), [masks, boxes, result], [*masks.shape[:2], *SIZE])
        return result

    return Rivals(partial(ops.paste_masks, masks, boxes, SIZE), plain)


def to_boxes(_images: int) -> Rivals:
    masks = pasted()

    def plain(device: Plain) -> Tensor:
        bounds = device.zeros(COUNT, 4, dtype=torch.int32)
        device.launch("plain_masks_to_boxes", masks.numel(), [masks, bounds], masks.shape)
        near, far = bounds.download().float().chunk(2, 1)
        return torch.cat([(torch.tensor(SIZE[::-1]) - near) * (near > 0), far], 1)

    return Rivals(partial(ops.masks_to_boxes, masks), plain)


def iou(_images: int) -> Rivals:
    masks = pasted()

    def plain(device: Plain) -> DeviceTensor:
        result = device.empty(COUNT, COUNT)
        device.launch("plain_mask_iou", 32 * COUNT**2, [masks, result], [COUNT, masks[0].numel() // 4])
        return result

    return Rivals(partial(ops.mask_iou, masks, masks), plain)


JOBS = [Job("paste_masks", paste), Job("masks_to_boxes", to_boxes), Job("mask_iou", iou)]
