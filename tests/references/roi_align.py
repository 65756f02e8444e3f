import math

import numpy as np
import torch


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    """For finite features and boxes. A grid of bilinear samples is one matrix on each side of the map."""
    if not isinstance(boxes, torch.Tensor):
        rows = [[image, *box] for image, table in enumerate(boxes) for box in table.tolist()]
    else:
        rows = [[value.item() for value in row] for row in boxes]  # under torch.func, old torch has no tolist
    bins_y, bins_x = (output_size, output_size) if isinstance(output_size, int) else output_size
    images, (height, width) = input.double().unbind(), input.shape[2:]
    crops = []
    for image, *corners in rows:
        x1, y1, x2, y2 = (corner * spatial_scale - 0.5 * aligned for corner in corners)
        shortest = -math.inf if aligned else 1
        along_y = _bin_weights(y1, max(y2 - y1, shortest), bins_y, sampling_ratio, height)
        along_x = _bin_weights(x1, max(x2 - x1, shortest), bins_x, sampling_ratio, width)
        crops.append(along_y @ (images[int(image)] @ along_x.T))
    return torch.stack(crops)


def _bin_weights(start, side, bins, sampling_ratio, size):
    """The share of each of `size` pixels in each bin, along one axis."""
    step = side / bins
    samples = sampling_ratio if sampling_ratio > 0 else math.ceil(step)
    weights = np.zeros((bins, size))
    for index, row in enumerate(weights):
        for sample in range(samples):
            position = start + index * step + (sample + 0.5) * step / samples
            if -1 <= position <= size:
                low, fraction = divmod(min(max(position, 0), size - 1), 1)
                row[int(low)] += (1 - fraction) / samples
                row[min(int(low) + 1, size - 1)] += fraction / samples
    return torch.from_numpy(weights)
