"""The box around each mask."""

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import mask_bits as decompositions
from boxwood._rle import RleMasks, measuring
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(masks: Tensor, threshold: float | None, strict: bool) -> Tensor:
    return torch.empty(_shapes.count_masks("masks", masks.shape), 4, dtype=torch.float32, device=masks.device)


_masks_to_boxes = FixedShape(name="masks_to_boxes", fake=_fake, decomposition=decompositions.masks_to_boxes).register()


def masks_to_boxes(masks: tensors.Masks, threshold: float | None = None) -> Tensor:
    """The smallest box around each mask.

    Args:
        masks: `[N, H, W]` or `[N, 1, H, W]`, of bool, integers or floats, or an `RleMasks`.
        threshold: A pixel is inside if it is above this. Without one, it is inside unless it is 0, and floats that are
            negative or not whole are refused.

    Returns:
        `[N, 4]` in float32, as (x1, y1, x2, y2): the first and the last column and row that have a pixel. An empty
        mask gives zeros.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks):
            return fx.record(masks_to_boxes, locals())
        if isinstance(masks, RleMasks):
            return torch.from_numpy(measuring.masks_to_boxes(masks))
        tensors.expect_real("masks", masks)
        threshold = _arguments.mask_threshold(threshold)
    assert isinstance(masks, Tensor)
    return _masks_to_boxes(tensors.stack_of_masks(masks, masks), threshold, True)
