"""Intersection over union of masks."""

import torch
from torch import Tensor

from boxwood import _arguments, _native, _shapes
from boxwood._decompositions import mask_bits as decompositions
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _allocate(masks1: Tensor, masks2: Tensor, metric: str) -> Tensor:
    rows, columns = _shapes.count_masks("masks1", masks1.shape), _shapes.count_masks("masks2", masks2.shape)
    return torch.empty(rows, columns, dtype=torch.float32, device=masks1.device)


def _fill(iou: Tensor, masks1: Tensor, masks2: Tensor, metric: str) -> None:
    _native.mask_iou((masks1, masks2), (metric,), iou)


_mask_iou = FixedShape(
    name="mask_iou",
    tensors={"masks1": "Tensor", "masks2": "Tensor"},
    settings={"metric": "str"},
    allocate=_allocate,
    fill=_fill,
    check_shapes=_native.mask_iou_shape,
    decomposition=decompositions.mask_iou,
).register()


def mask_iou(masks1: Tensor, masks2: Tensor, metric: str = "iou") -> Tensor:
    """The overlap of each of some masks with each of some others, from exact counts of pixels.

    Args:
        masks1: `[N, H, W]` of bool, integers or floats. Any value but 0 is inside.
        masks2: `[M, H, W]`, likewise.
        metric: What the intersection is divided by: the union for `"iou"`, the smaller area for `"ios"`, and the area
            of the mask from `masks1` for `"iof"`.

    Returns:
        `[N, M]` in float32. It is 0 where either mask is empty.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks1, masks2):
            return fx.record(mask_iou, locals())
        tensors.expect_real("masks1", masks1)
        tensors.expect_real("masks2", masks2)
        metric = _arguments.metric(metric, _arguments.MASK_IOU_METRICS)
    return _mask_iou(tensors.stack_of_masks(masks1, masks2), tensors.stack_of_masks(masks2, masks1), metric)
