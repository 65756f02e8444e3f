"""Intersection over union of masks."""

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import mask_bits as decompositions
from boxwood._rle import RleMasks, measuring
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(masks1: Tensor, masks2: Tensor, metric: str, threshold: float | None, strict: bool) -> Tensor:
    rows, columns = _shapes.count_masks("masks1", masks1.shape), _shapes.count_masks("masks2", masks2.shape)
    return torch.empty(rows, columns, dtype=torch.float32, device=masks1.device)


_mask_iou = FixedShape(name="mask_iou", fake=_fake, decomposition=decompositions.mask_iou).register()


def mask_iou(
    masks1: tensors.Masks, masks2: tensors.Masks, metric: str = "iou", threshold: float | None = None
) -> Tensor:
    """The overlap of each of some masks with each of some others, from exact counts of pixels.

    Args:
        masks1: `[N, H, W]` or `[N, 1, H, W]`, of bool, integers or floats, or an `RleMasks`.
        masks2: `[M, H, W]`, likewise.
        metric: What the intersection is divided by: the union for `"iou"`, the smaller area for `"ios"`, and the area
            of the mask from `masks1` for `"iof"`.
        threshold: A pixel is inside if it is above this. Without one, it is inside unless it is 0, and floats that are
            negative or not whole are refused.

    Returns:
        `[N, M]` in float32. It is 0 where either mask is empty.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks1, masks2):
            return fx.record(mask_iou, locals())
        if isinstance(masks1, RleMasks) or isinstance(masks2, RleMasks):
            return tensors.beside(measuring.mask_iou(masks1, masks2, metric, threshold), masks1, masks2)
        tensors.expect_real("masks1", masks1)
        tensors.expect_real("masks2", masks2)
        metric, threshold = _arguments.mask_iou(metric, threshold)
    assert isinstance(masks1, Tensor) and isinstance(masks2, Tensor)  # noqa: PT018
    first, second = tensors.stack_of_masks(masks1, masks2), tensors.stack_of_masks(masks2, masks1)
    return _mask_iou(first, second, metric, threshold, True)
