"""mmcv's IoU of upright and rotated boxes."""

import torch
from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations.boxes import in_degrees, with_offset


def _metric(argument: str, mode: int) -> str:
    if mode not in (0, 1):
        raise refusal(argument, "0 (iou) or 1 (iof)", mode)
    return "iof" if mode else "iou"


# mmcv calls these two outside any `autograd.Function`, and their results have no gradient.


@torch.no_grad()
def bbox_overlaps(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
    first, second = with_offset(bboxes1, offset), with_offset(bboxes2, offset)
    ious.copy_(ops.box_iou(first, second, aligned=bool(aligned), metric=_metric("mode", mode)))


@torch.no_grad()
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    first, second = in_degrees(boxes1), in_degrees(boxes2)
    ious.copy_(ops.box_iou_rotated(first, second, bool(aligned), _metric("mode_flag", mode_flag)).view_as(ious))


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """The differentiable IoU, `[B, N]`, of the pairs in two `[B, N, 5]` tensors, with angles in clockwise radians."""
    return ops.box_iou_rotated(in_degrees(box1), in_degrees(box2), aligned=True)
