"""Crops, as RoIAlign of the whole images in floats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions.precision import working_dtype
from boxwood._decompositions.roi_align import roi_align
from boxwood._decompositions.roi_align_rotated import roi_align_rotated


def crop_boxes(
    images: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    sampling_ratio: int,
    mean: Sequence[float],
    std: Sequence[float],
) -> Tensor:
    if images.ndim == 3:
        images, boxes = images[None], torch.nn.functional.pad(boxes, (1, 0))
    maps = images.detach().permute(0, 3, 1, 2).to(working_dtype(images))
    if boxes.shape[1] == 5:
        crops = roi_align(maps, boxes, output_size, 1.0, sampling_ratio, True)
    else:
        crops = roi_align_rotated(maps, boxes, output_size, 1.0, sampling_ratio)
    means, stds = (torch.cat([crops.new_full((1, 1, 1), value) for value in values]) for values in (mean, std))
    crops = (crops - means) / stds
    return crops.to(images.dtype if images.is_floating_point() else torch.float32).contiguous()
