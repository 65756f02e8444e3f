"""The overlap of upright boxes."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import box_iou as decompositions
from boxwood._torch import fx, overlap, tensors
from boxwood._torch.nonlinear import Nonlinear


def _fake(boxes1: Tensor, boxes2: Tensor, fmt: str, aligned: bool, metric: str) -> Tensor:
    return overlap.fake(boxes1, boxes2, 4, aligned)


_box_iou = Nonlinear(name="box_iou", fake=_fake, decomposition=decompositions.box_iou).forward


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", aligned: bool = False, metric: str = "iou") -> Tensor:
    """The overlap of upright boxes. It is differentiable in both, and so serves as a loss.

    Args:
        boxes1: `[..., N, 4]`.
        boxes2: `[..., M, 4]`. The batch axes of the two broadcast.
        fmt: What the four numbers are: `"xyxy"`, `"xywh"` or `"cxcywh"`.
        aligned: Whether to compare only the boxes of the same row. M is then N.
        metric: `"iou"`; `"ios"` or `"iof"`, which divide by the smaller area or by the first; or `"giou"`, `"diou"`
            or `"ciou"`, the generalised, distance and complete IoU.

    Returns:
        `[..., N, M]`, or `[..., N]` if `aligned`, in the dtype that holds both arguments. A ratio whose divisor is 0,
        such as the IoU of two boxes with no area, is 0.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes1, boxes2):
            return fx.record(box_iou, locals())
        tensors.expect_real("boxes1", boxes1)
        tensors.expect_real("boxes2", boxes2)
        fmt, aligned, metric = _arguments.box_iou(fmt, aligned, metric)
        tensors.expect_boxes("boxes1", boxes1, fmt)
        tensors.expect_boxes("boxes2", boxes2, fmt)
    first, second, batch = overlap.stacked(boxes1, boxes2, 4, aligned)
    return overlap.unstacked(_box_iou(first, second, fmt, aligned, metric), batch)
