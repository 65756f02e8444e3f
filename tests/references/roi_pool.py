import numpy as np
import torch

from tests.references.rois import each_roi, edge_type, whole_bins


def roi_pool(input, boxes, output_size, spatial_scale=1.0):
    def crop(image, box):
        down, across = whole_bins(image, box, output_size, spatial_scale, edge_type(boxes), inclusive=True)
        pixels = _pixels(*down)[:, None, :, None] * image.shape[2] + _pixels(*across)[:, None]
        maxima = image.flatten(1)[:, pixels.flatten(2)].max(-1).values  # torch's first maximum wins too
        return maxima.where(torch.from_numpy(np.outer(np.less(*down), np.less(*across))), 0)

    return each_roi(input, boxes, crop)


def _pixels(starts, ends):
    """The pixels of each bin along one axis. A bin shorter than the longest repeats its last."""
    longest = max(*(ends - starts), 1)
    return torch.from_numpy(np.minimum(starts[:, None] + np.arange(longest), ends[:, None] - 1).clip(min=0))
