"""The box around each mask."""

import torch
from torch import Tensor

from boxwood import _native, _shapes
from boxwood._decompositions import mask_bits as decompositions
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _allocate(masks: Tensor) -> Tensor:
    return torch.empty(_shapes.count_masks("masks", masks.shape), 4, dtype=torch.float32, device=masks.device)


def _fill(boxes: Tensor, masks: Tensor) -> None:
    _native.masks_to_boxes(masks, (), boxes)


_masks_to_boxes = FixedShape(
    name="masks_to_boxes",
    tensors={"masks": "Tensor"},
    settings={},
    allocate=_allocate,
    fill=_fill,
    check_shapes=_native.masks_to_boxes_shape,
    decomposition=decompositions.masks_to_boxes,
).register()


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The smallest box around each mask.

    Args:
        masks: `[N, H, W]` of bool, integers or floats. Any value but 0 is inside.

    Returns:
        `[N, 4]` in float32, as (x1, y1, x2, y2): the first and the last column and row that have a pixel. An empty
        mask gives zeros.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks):
            return fx.record(masks_to_boxes, locals())
        tensors.expect_real("masks", masks)
    return _masks_to_boxes(tensors.stack_of_masks(masks, masks))
