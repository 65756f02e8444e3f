import math

import numpy as np
import torch

from tests.references.rois import each_roi, pair


def roi_align_rotated(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    return each_roi(input, boxes, lambda *roi: crop(*roi, pair(output_size), spatial_scale, sampling_ratio))


def offsets(length, bins, sampling_ratio):
    """`[bins, samples]`: each sample's distance from the centre."""
    samples = sampling_ratio if sampling_ratio > 0 else max(math.ceil(length / bins), 0)
    return (length * ((np.arange(bins * samples) + 0.5) / max(bins * samples, 1) - 0.5)).reshape(bins, samples)


def crop(image, box, bins, scale, sampling_ratio, reach=1):
    (cx, cy, width, height), angle = (value * scale for value in box[:4]), math.radians(box[4])
    down = offsets(height, bins[0], sampling_ratio)[:, None, :, None]
    across = offsets(width, bins[1], sampling_ratio)[None, :, None, :]
    y = cy - 0.5 + down * math.cos(angle) - across * math.sin(angle)
    x = cx - 0.5 + down * math.sin(angle) + across * math.cos(angle)
    total = 0
    for row, row_weight in neighbours(y, image.shape[1], reach):
        for column, column_weight in neighbours(x, image.shape[2], reach):
            total = total + (image[:, row, column] * row_weight * column_weight).sum((3, 4))
    return total / max(down.shape[2] * across.shape[3], 1)


def neighbours(positions, size, reach):
    is_read = (positions >= -reach) & (positions <= size - 1 + reach)
    low, fraction = np.divmod(positions.clip(0, size - 1), 1)
    for pixel, weight in ((low, 1 - fraction), ((low + 1).clip(max=size - 1), fraction)):
        yield torch.from_numpy(pixel.astype(np.int64)), torch.from_numpy(weight * is_read)
