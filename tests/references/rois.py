"""What the RoI references share. All of them are for finite features and boxes."""

import math

import numpy as np
import torch


def rows(boxes):
    """Each RoI as its image index and four Python numbers."""
    if not isinstance(boxes, torch.Tensor):
        return [(image, box) for image, table in enumerate(boxes) for box in table.tolist()]
    table = [[value.item() for value in row] for row in boxes]  # under torch.func, old torch has no tolist
    return [(int(image), box) for image, *box in table]


def pair(output_size):
    return (output_size, output_size) if isinstance(output_size, int) else output_size


def each_roi(input, boxes, crop):
    """Stacks `crop(image, box)`, in float64."""
    images = input.double().unbind()
    return torch.stack([crop(images[image], box) for image, box in rows(boxes)])


def axes(image, box, output_size):
    """The box's start and end, the number of bins and the size of the map: down, then across."""
    x1, y1, x2, y2 = box
    return zip((y1, x1), (y2, x2), pair(output_size), image.shape[1:], strict=True)


def sampled_weights(image, box, output_size, spatial_scale, sampling_ratio, aligned, reach=1):
    """A grid of bilinear samples is one matrix for each axis: the share of each pixel in each bin.

    A sample reads the map up to `reach` beyond the centres of its outermost pixels.
    """
    for start, end, bins, size in axes(image, [c * spatial_scale - 0.5 * aligned for c in box], output_size):
        step = max(end - start, -math.inf if aligned else 1) / bins
        samples = sampling_ratio if sampling_ratio > 0 else math.ceil(step)
        weights = np.zeros((bins, size))
        for index, row in enumerate(weights):
            for sample in range(samples):
                position = start + index * step + (sample + 0.5) * step / samples
                if -reach <= position <= size - 1 + reach:
                    low, fraction = divmod(min(max(position, 0), size - 1), 1)
                    row[int(low)] += (1 - fraction) / samples
                    row[min(int(low) + 1, size - 1)] += fraction / samples
        yield torch.from_numpy(weights)


def edge_type(boxes):
    tables = [boxes] if isinstance(boxes, torch.Tensor) else boxes
    return np.float64 if any(table.dtype == torch.float64 for table in tables) else np.float32


def whole_bins(image, box, output_size, spatial_scale, real, inclusive):
    """For each axis, the first pixel of every bin and the one after its last, computed in `real`.

    If not `inclusive`, neither the box's last pixel nor the map's is covered.
    """
    scaled = [float(real(corner) * real(spatial_scale)) for corner in box]
    rounded = [int(math.copysign(math.floor(abs(corner) + 0.5), corner)) for corner in scaled]
    for start, end, bins, size in axes(image, rounded, output_size):
        edges = np.arange(bins + 1, dtype=real) * (real(max(end - start + inclusive, 1)) / real(bins))
        limit = size if inclusive else size - 1
        yield [(start + whole.astype(int)).clip(0, limit) for whole in (np.floor(edges[:-1]), np.ceil(edges[1:]))]


def position_sensitive(image, along_y, along_x):
    """Output (c, i, j) weighs the pixels of channel `(c * height + i) * width + j`."""
    planes = image.unflatten(0, (-1, len(along_y), len(along_x)))
    return ((planes * along_x[:, None]).sum(-1) * along_y[:, None]).sum(-1)
