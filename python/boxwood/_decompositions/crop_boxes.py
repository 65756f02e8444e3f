"""Crops, as RoIAlign of the whole images in floats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions import roi_align, roi_align_rotated, rois, separable
from boxwood._decompositions.bins import Sampling
from boxwood._decompositions.precision import working_dtype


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
    table, sampling = rois.read(boxes, maps), Sampling(sampling_ratio, aligned=True, is_crop=True)
    if boxes.shape[1] == 5:
        crops = roi_align.pool(separable.shared(maps), table, output_size, 1.0, sampling)
        sides = table.numbers[:, 2:] - table.numbers[:, :2]
    else:
        crops, sides = roi_align_rotated.pool(maps, boxes, output_size, 1.0, sampling), table.numbers[:, 2:4]
    crops = table.finish(torch.where((sides > 0).all(1)[:, None, None, None], crops, 0), maps)
    means, stds = (torch.cat([crops.new_full((1, 1, 1), value) for value in values]) for values in (mean, std))
    crops = (crops - means) / stds
    return crops.to(images.dtype if images.is_floating_point() else torch.float32).contiguous()
