"""RoIAlign of rotated boxes."""

from functools import partial

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions.roi_align_rotated import roi_align_rotated as decomposition
from boxwood._torch import fx, pairs, pooling, roi_modules, rois
from boxwood._torch.roi_modules import Rois

_roi_align_rotated = pooling.Linear(
    name="roi_align_rotated", fake=partial(pooling.fake_output, numbers=5), decomposition=decomposition
).forward


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: pairs.Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`roi_align` with `aligned=True`, whose grid of bins turns with the box.

    `boxes` is `[K, 6]`, as (image index, cx, cy, w, h, degrees counter-clockwise on screen), or a list with an
    `[L, 5]` tensor for each image. `sampling_ratio` is at most 32.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(input, boxes):
            return fx.record(roi_align_rotated, locals())
        spatial_scale, sampling_ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    size = pairs.read("output_size", output_size)
    return _roi_align_rotated(input, rois.table(boxes, input, numbers=5), size, spatial_scale, sampling_ratio)


class RoIAlignRotated(roi_modules.SamplingModule):
    """`roi_align_rotated` with fixed settings."""

    def forward(self, input: Tensor, rois: Rois) -> Tensor:
        return roi_align_rotated(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)
