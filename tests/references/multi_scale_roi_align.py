import math

import torch

from tests.references.roi_align import crop
from tests.references.rois import rows


def multi_scale_roi_align(
    features,
    boxes,
    output_size,
    spatial_scales,
    sampling_ratio=-1,
    aligned=False,
    canonical_scale=224,
    canonical_level=4,
):
    maps, crops = [level.double().unbind() for level in features], []
    for image, box in rows(boxes):
        level = _nearest_level(box, spatial_scales, canonical_scale, canonical_level)
        crops.append(crop(maps[level][image], box, output_size, spatial_scales[level], sampling_ratio, aligned))
    return torch.stack(crops) + sum(level[:0].sum() for level in features)  # ties in the levels without boxes


def _nearest_level(box, scales, canonical_scale, canonical_level):
    x1, y1, x2, y2 = box
    if (x2 - x1) * (y2 - y1) <= 0:
        return 0
    wanted = math.floor(canonical_level + math.log2(math.sqrt((x2 - x1) * (y2 - y1)) / canonical_scale) + 1e-6)
    return min(range(len(scales)), key=lambda level: abs(-math.log2(scales[level]) - wanted))
