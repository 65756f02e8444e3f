"""Position-sensitive RoIAlign."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_align as decompositions
from boxwood._torch import fx, pairs, pooling, roi_modules, rois
from boxwood._torch.roi_modules import Rois

_ps_roi_align = pooling.Linear(
    name="ps_roi_align", fake=pooling.fake_position_sensitive, decomposition=decompositions.ps_roi_align
).forward


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: pairs.Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`roi_align` with `aligned=True`, in which each bin reads channels of its own.

    `input` is `[N, C * height * width, H, W]` for an `output_size` of (height, width), and the result is
    `[K, C, height, width]`. Output `(c, i, j)` reads channel `(c * height + i) * width + j`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(input, boxes):
            return fx.record(ps_roi_align, locals())
        spatial_scale, sampling_ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    size = pairs.read("output_size", output_size)
    return _ps_roi_align(input, rois.table(boxes, input), size, spatial_scale, sampling_ratio)


class PSRoIAlign(roi_modules.SamplingModule):
    """`ps_roi_align` with fixed settings."""

    def forward(self, input: Tensor, rois: Rois) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)
