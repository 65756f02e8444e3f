import math

import torch


def taps(start, end, cells, pixels, padding, clip):
    """For each pixel that is not cut off, the cells that it reads and their weights."""
    if not 0 < end - start < math.inf:
        return
    for pixel in range(pixels):
        centre = pixel + 0.5
        if clip[0] <= centre < clip[1] and (padding == "zeros" or start <= centre < end):
            position = (centre - start) * (cells / (end - start)) - 0.5
            position = min(max(position, 0), cells - 1) if padding == "border" else min(max(position, -1), cells)
            first = math.floor(position)
            pairs = (first, 1 - (position - first)), (first + 1, position - first)
            yield pixel, [(cell, weight) for cell, weight in pairs if 0 <= cell < cells and weight > 0]


def stretched(rows, taps, pixels):
    """Resamples the first axis."""
    result = rows.new_zeros(pixels, rows.shape[1])
    for pixel, pairs in taps:
        for cell, weight in pairs:
            result[pixel] += rows[cell] * weight
    return result


def paste_masks(masks, boxes, image_size, threshold=None, padding="zeros", clip=None):
    """Rounding decides which values pass a threshold, so with one they are float32 unless the masks are float64."""
    height, width = image_size
    dtype = torch.float64 if threshold is None or masks.dtype == torch.float64 else torch.float32
    result = torch.zeros(len(masks), height, width, dtype=dtype if threshold is None else torch.bool)
    clips = [[-math.inf, -math.inf, math.inf, math.inf]] * len(masks) if clip is None else clip.tolist()
    for image, mask, box, kept in zip(result, masks, boxes.tolist(), clips, strict=True):
        mask = mask.reshape(mask.shape[-2:]).to(dtype)
        across = list(taps(box[0], box[2], mask.shape[1], width, padding, kept[0::2]))
        down = list(taps(box[1], box[3], mask.shape[0], height, padding, kept[1::2]))
        values = stretched(stretched(mask.T, across, width).T, down, height)
        if across and down:
            window = slice(down[0][0], down[-1][0] + 1), slice(across[0][0], across[-1][0] + 1)
            image[window] = values[window] if threshold is None else values[window] > threshold
    return result
