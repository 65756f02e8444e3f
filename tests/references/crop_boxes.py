import torch

from tests.references.roi_align import roi_align
from tests.references.roi_align_rotated import roi_align_rotated


def crop_boxes(
    images, boxes, output_size, sampling_ratio=-1, mean=0.0, std=1.0, *, roi_align=roi_align, dtype=torch.float64
):
    maps = (images if images.ndim == 4 else images[None]).permute(0, 3, 1, 2).to(dtype)
    tables = boxes if isinstance(boxes, list) else [boxes]
    if any(table.shape[1] == 5 for table in tables):
        crops = roi_align_rotated(maps.double(), tables, output_size, 1.0, sampling_ratio)
    else:
        crops = roi_align(maps, tables, output_size, 1.0, sampling_ratio, True)
    mean, std = (torch.tensor(values, dtype=crops.dtype).reshape(-1, 1, 1) for values in (mean, std))
    return (crops - mean) / std
