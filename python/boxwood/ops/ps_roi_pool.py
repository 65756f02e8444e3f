"""Position-sensitive RoI pooling."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_pool as decompositions
from boxwood._torch import fx as _fx
from boxwood._torch import pairs as _pairs
from boxwood._torch import rois as _rois

_ps_roi_pool = _rois.define_linear(decompositions.ps_roi_pool, "float spatial_scale", _rois.allocate_position_sensitive)


def ps_roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: _pairs.Pair, spatial_scale: float = 1.0
) -> Tensor:
    """Cuts each box into bins of whole pixels, and gives each the mean of channels of its own.

    Shapes and channels are as for `ps_roi_align`.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(input, boxes):
            return _fx.record(ps_roi_pool, locals())  # type: ignore[no-any-return]
        spatial_scale = _arguments.real("spatial_scale", spatial_scale)
    size = _pairs.read("output_size", output_size)
    return _ps_roi_pool(input, _rois.table(boxes, input), size, spatial_scale)


class PSRoIPool(_rois.Module):
    """`ps_roi_pool` with fixed settings."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)
