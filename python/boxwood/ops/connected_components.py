"""The connected regions of masks."""

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(masks: Tensor, connectivity: int) -> tuple[Tensor, Tensor]:
    _shapes.count_masks("masks", masks.shape)
    return masks.new_empty(masks.shape, dtype=torch.int32), masks.new_empty(masks.shape, dtype=torch.int32)


_connected_components = FixedShape(name="connected_components", fake=_fake).register()


def connected_components(masks: Tensor, connectivity: int = 8) -> tuple[Tensor, Tensor]:
    """Gives each pixel of a mask the number of its connected region, and the area of that. It runs on the CPU.

    Args:
        masks: `[..., H, W]`, of bool, integers or whole floats. A pixel is inside unless it is 0.
        connectivity: 4 joins pixels that share a side, and 8 also those that share a corner.

    Returns:
        `(labels, areas)`, both int32 in the shape of `masks`, and 0 on the background. Labels count from 1 in each
        mask, in the row-major order of their first pixels.
    """
    if fx.is_traced(masks):
        return fx.record(connected_components, locals())
    tensors.expect_real("masks", masks)
    planes = masks.reshape(_shapes.stack_of_images(masks.shape))
    labels, areas = _connected_components(planes, _arguments.whole("connectivity", connectivity))
    return labels.view(masks.shape), areas.view(masks.shape)
