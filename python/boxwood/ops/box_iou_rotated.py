"""The overlap of rotated boxes."""

import torch
from torch import Tensor

from boxwood import _arguments, _formats
from boxwood._decompositions import box_iou_rotated as decompositions
from boxwood._torch import fx, overlap, tensors
from boxwood._torch.nonlinear import Nonlinear


def _fake(boxes1: Tensor, boxes2: Tensor, aligned: bool, metric: str) -> Tensor:
    return overlap.fake(boxes1, boxes2, 5, aligned)


_box_iou_rotated = Nonlinear(name="box_iou_rotated", fake=_fake, decomposition=decompositions.box_iou_rotated).forward


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool = False, metric: str = "iou") -> Tensor:
    """The overlap of rotated boxes. It is differentiable in both, and so serves as a loss.

    Args:
        boxes1: `[..., N, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen).
        boxes2: `[..., M, 5]`. The batch axes of the two broadcast.
        aligned: Whether to compare only the boxes of the same row. M is then N.
        metric: `"iou"`; `"ios"` or `"iof"`, which divide by the smaller area or by the first; or `"probiou"`, which
            compares the boxes as Gaussians.

    Returns:
        `[..., N, M]`, or `[..., N]` if `aligned`, in the dtype that holds both arguments. It is 0 for a box that is
        not finite or has a side of 0 or less.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes1, boxes2):
            return fx.record(box_iou_rotated, locals())
        tensors.expect_real("boxes1", boxes1)
        tensors.expect_real("boxes2", boxes2)
        aligned, metric = _arguments.box_iou_rotated(aligned, metric)
        tensors.expect_boxes("boxes1", boxes1, _formats.ROTATED)
        tensors.expect_boxes("boxes2", boxes2, _formats.ROTATED)
    first, second, batch = overlap.stacked(boxes1, boxes2, 5, aligned)
    return overlap.unstacked(_box_iou_rotated(first, second, aligned, metric), batch)
