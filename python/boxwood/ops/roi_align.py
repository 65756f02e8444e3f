"""RoIAlign."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_align as decompositions
from boxwood._torch import fx, pairs, pooling, roi_modules, rois
from boxwood._torch.roi_modules import Rois

_roi_align = pooling.Linear(name="roi_align", fake=pooling.fake_output, decomposition=decompositions.roi_align).forward


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: pairs.Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box into a grid of bins, and gives each bin the mean of bilinear samples of `input`.

    Args:
        input: `[N, C, H, W]`.
        boxes: `[K, 5]`, as (image index, x1, y1, x2, y2), or a list with an `[L, 4]` tensor for each image. They get
            no gradient. A box with a coordinate that is not finite gives NaN.
        output_size: The bins down and across, or one number for both.
        spatial_scale: The factor from box coordinates to the pixels of `input`.
        sampling_ratio: Samples per bin along each axis. With 0 or less, as many as the bin has pixels, rounded up.
        aligned: Whether pixel centres lie at half-integers. If not, each side of a box is at least one pixel.

    Returns:
        `[K, C, *output_size]`, with the dtype and the memory format of `input`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(input, boxes):
            return fx.record(roi_align, locals())
        spatial_scale, sampling_ratio, aligned = _arguments.roi_align(spatial_scale, sampling_ratio, aligned)
    size = pairs.read("output_size", output_size)
    return _roi_align(input, rois.table(boxes, input), size, spatial_scale, sampling_ratio, aligned)


class RoIAlign(roi_modules.SamplingModule):
    """`roi_align` with fixed settings."""

    def __init__(
        self, output_size: pairs.Pair, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        self.aligned = _arguments.flag("aligned", aligned)

    def forward(self, input: Tensor, rois: Rois) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)
