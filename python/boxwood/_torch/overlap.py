"""What the operators that compare two sets of boxes share. Their kernels take at most one batch axis."""

import torch
from torch import Tensor

from boxwood import _shapes
from boxwood._decompositions.precision import overlap_dtype
from boxwood._torch import tensors


def fake(boxes1: Tensor, boxes2: Tensor, numbers: int, aligned: bool) -> Tensor:
    shape = _shapes.overlaps(boxes1.shape, boxes2.shape, numbers, aligned)
    return boxes1.new_empty(shape, dtype=overlap_dtype(boxes1, boxes2))


def stacked(boxes1: Tensor, boxes2: Tensor, numbers: int, aligned: bool) -> tuple[Tensor, Tensor, list[int]]:
    """Both sets with the same one batch axis, or with none, and the batch axes that this stands for."""
    batch: list[int] = []
    if boxes1.ndim == 2 and boxes2.ndim == 2:
        return boxes1, boxes2, batch
    boxes1, boxes2 = tensors.table(boxes1, numbers), tensors.table(boxes2, numbers)
    if boxes1.ndim == 2 and boxes2.ndim == 2:
        return boxes1, boxes2, batch
    if torch.jit.is_scripting():
        batch = list(torch.broadcast_tensors(boxes1[..., :0, :0], boxes2[..., :0, :0])[0].shape[:-2])
    else:
        batch = _shapes.overlaps(boxes1.shape, boxes2.shape, numbers, aligned)[: -1 if aligned else -2]
    shape = batch + [-1, numbers]  # noqa: RUF005 (TorchScript cannot unpack)
    return boxes1.expand(shape).flatten(0, -3), boxes2.expand(shape).flatten(0, -3), batch


def unstacked(result: Tensor, batch: list[int]) -> Tensor:
    return result if len(batch) < 2 else result.reshape(batch + list(result.shape[1:]))
