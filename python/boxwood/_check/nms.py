"""Greedy suppression, one box at a time, for finite boxes and scores."""

import torch
from torch import Tensor

from boxwood._decompositions.precision import working_dtype


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    boxes = boxes.to(working_dtype(boxes))
    near, far = boxes[:, :2], boxes[:, 2:]
    areas = (far - near).prod(1)
    waiting, kept = scores.argsort(descending=True, stable=True), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        shared = (far[waiting].minimum(far[best]) - near[waiting].maximum(near[best])).clamp(min=0).prod(1)
        iou = shared / (areas[best] + areas[waiting] - shared)
        waiting = waiting[~((iou.double() > iou_threshold) & (idxs[waiting] == idxs[best]))]
    return torch.stack(kept)
