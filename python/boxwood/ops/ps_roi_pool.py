"""Position-sensitive RoI pooling."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_pool as decompositions
from boxwood._torch import fx, pairs, pooling, roi_modules, rois
from boxwood._torch.roi_modules import Rois

_ps_roi_pool = pooling.Linear(
    name="ps_roi_pool", fake=pooling.fake_position_sensitive, decomposition=decompositions.ps_roi_pool
).forward


def ps_roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: pairs.Pair, spatial_scale: float = 1.0
) -> Tensor:
    """Cuts each box into bins of whole pixels, and gives each the mean of channels of its own.

    Shapes and channels are as for `ps_roi_align`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(input, boxes):
            return fx.record(ps_roi_pool, locals())
        spatial_scale = _arguments.real("spatial_scale", spatial_scale)
    size = pairs.read("output_size", output_size)
    return _ps_roi_pool(input, rois.table(boxes, input), size, spatial_scale)


class PSRoIPool(roi_modules.Module):
    """`ps_roi_pool` with fixed settings."""

    def forward(self, input: Tensor, rois: Rois) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)
