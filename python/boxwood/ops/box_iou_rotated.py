"""Intersection over union of rotated boxes."""

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import box_iou_rotated as decompositions
from boxwood._torch import fx, tensors
from boxwood._torch.nonlinear import Nonlinear


def _allocate(boxes1: Tensor, boxes2: Tensor, aligned: bool) -> Tensor:
    shape = _shapes.overlaps(boxes1.shape, boxes2.shape, aligned)
    if boxes1.dtype == boxes2.dtype in tensors.FLOATS:
        return boxes1.new_empty(*shape)
    return boxes1.new_empty(shape, dtype=decompositions.result_dtype(boxes1, boxes2))


# It takes at most one batch axis, which both sets of boxes have.
_box_iou_rotated = Nonlinear(
    name="box_iou_rotated",
    tensors={"boxes1": "Tensor", "boxes2": "Tensor"},
    settings={"aligned": "bool"},
    allocate=_allocate,
    decomposition=decompositions.box_iou_rotated,
).forward


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, aligned: bool = False) -> Tensor:
    """The IoU of rotated boxes. It is differentiable in both, and so serves as a loss.

    Args:
        boxes1: `[..., N, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen).
        boxes2: `[..., M, 5]`. The batch axes of the two broadcast.
        aligned: Whether to compare only the boxes of the same row. M is then N.

    Returns:
        `[..., N, M]`, or `[..., N]` if `aligned`, in the dtype that holds both arguments. It is 0 for a box that is
        not finite or has a side of 0 or less.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(boxes1, boxes2):
            return fx.record(box_iou_rotated, locals())
        tensors.expect_real("boxes1", boxes1)
        tensors.expect_real("boxes2", boxes2)
        aligned = _arguments.flag("aligned", aligned)
    if boxes1.ndim == 2 and boxes2.ndim == 2:
        return _box_iou_rotated(boxes1, boxes2, aligned)
    boxes1, boxes2 = tensors.table(boxes1, 5), tensors.table(boxes2, 5)
    if boxes1.ndim == 2 and boxes2.ndim == 2:
        return _box_iou_rotated(boxes1, boxes2, aligned)
    if not torch.jit.is_scripting():
        _shapes.overlaps(boxes1.shape, boxes2.shape, aligned)
    batch = list(torch.broadcast_tensors(boxes1[..., :0, :0], boxes2[..., :0, :0])[0].shape[:-2])
    first, second = (
        boxes1.expand(batch + [-1, 5]).flatten(0, -3),  # noqa: RUF005 (TorchScript cannot unpack)
        boxes2.expand(batch + [-1, 5]).flatten(0, -3),  # noqa: RUF005
    )
    iou = _box_iou_rotated(first, second, aligned)
    return iou.reshape(batch + list(iou.shape[1:]))
