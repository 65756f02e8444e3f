"""Position-sensitive RoI pooling."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood.ops import _rois

_ps_roi_pool = _rois.define_linear("ps_roi_pool", "float spatial_scale", _rois.allocate_position_sensitive)


def ps_roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: _rois.Pair, spatial_scale: float = 1.0
) -> Tensor:
    """Cuts each box into bins of whole pixels, and gives each the mean of channels of its own.

    Shapes and channels are as for `ps_roi_align`.
    """
    if not torch.jit.is_scripting():
        output_size, spatial_scale = (
            _arguments.pair("output_size", output_size),
            _arguments.real("spatial_scale", spatial_scale),
        )
    return _ps_roi_pool(input, _rois.table(boxes, input), output_size, spatial_scale)


class PSRoIPool(_rois.Module):
    """`ps_roi_pool` with fixed settings."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)
