"""Position-sensitive RoIAlign."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_align as decompositions
from boxwood._torch import fx as _fx
from boxwood._torch import pairs as _pairs
from boxwood._torch import rois as _rois

_ps_roi_align = _rois.define_linear(
    decompositions.ps_roi_align, "float spatial_scale, int sampling_ratio", _rois.allocate_position_sensitive
)


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: _pairs.Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`roi_align` with `aligned=True`, in which each bin reads channels of its own.

    `input` is `[N, C * height * width, H, W]` for an `output_size` of (height, width), and the result is
    `[K, C, height, width]`. Output `(c, i, j)` reads channel `(c * height + i) * width + j`.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(input, boxes):
            return _fx.record(ps_roi_align, locals())  # type: ignore[no-any-return]
        spatial_scale, sampling_ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    size = _pairs.read("output_size", output_size)
    return _ps_roi_align(input, _rois.table(boxes, input), size, spatial_scale, sampling_ratio)


class PSRoIAlign(_rois.SamplingModule):
    """`ps_roi_align` with fixed settings."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)
