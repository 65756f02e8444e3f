import numpy as np
import torch

from tests.references.rois import each_roi, edge_type, position_sensitive, whole_bins


def ps_roi_pool(input, boxes, output_size, spatial_scale=1.0):
    def crop(image, box):
        down, across = whole_bins(image, box, output_size, spatial_scale, edge_type(boxes), inclusive=False)
        return position_sensitive(image, _means(*down, image.shape[1]), _means(*across, image.shape[2]))

    return each_roi(input, boxes, crop)


def _means(starts, ends, size):
    inside = (starts[:, None] <= np.arange(size)) & (np.arange(size) < ends[:, None])
    return torch.from_numpy(inside / inside.sum(1, keepdims=True).clip(min=1))
