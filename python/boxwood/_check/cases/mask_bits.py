"""The operators on packed masks. Their results are exact and always float32, so they are compared as integers."""

from collections.abc import Callable

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw, plain_case
from boxwood._decompositions.mask_bits import mask_iou, masks_to_boxes


def cases(draw: Draw) -> list[Case]:
    x1, y1, x2, y2 = (draw.boxes(35).repeat(2, 1) + draw.normal(70, 4)).T[..., None, None]
    x, y = torch.arange(57), torch.arange(45)[:, None]
    masks = (x >= x1) & (x < x2) & (y >= y1) & (y < y2) & (draw.uniform(70, 45, 57) < 0.9)
    return [
        Case("masks_to_boxes", _bits_of(ops.masks_to_boxes), _bits_of(masks_to_boxes), [], [masks.float()]),
        Case("mask_iou", _bits_of(ops.mask_iou), _bits_of(mask_iou, "iou"), [], [masks, masks[:40].float()]),
        plain_case("mask_nms", mask_nms, [], [masks, draw.uniform(70)], iou_threshold=0.4),
    ]


def _bits_of(function: Callable[..., Tensor], *settings: object) -> Callable[..., Tensor]:
    return lambda *masks: function(*masks, *settings).view(torch.int32)


def mask_nms(masks: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    suppresses, kept = mask_iou(masks, masks, "iou").double() > iou_threshold, list[int]()
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not suppresses[index, kept].any():
            kept.append(index)
    return torch.tensor(kept)
