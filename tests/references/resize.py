"""Resizing, one step after another in float64."""

import math

import torch

from tests.references.paste_masks import stretched, taps

EVERYWHERE = [-math.inf, math.inf]


def resized_once(planes, size):
    for pixels in size:
        rows = planes.transpose(0, 1)
        line = stretched(rows.flatten(1), taps(0, pixels, len(rows), pixels, "border", EVERYWHERE), pixels)
        planes = line.view(pixels, *rows.shape[1:]).permute(1, 2, 0)
    return planes


def resized(values, size, via, window):
    size, via = ([each] * 2 if isinstance(each, int) else each for each in (size, via))
    planes = values.double().reshape(math.prod(values.shape[:-2]), *values.shape[-2:])
    planes = planes if via is None else resized_once(planes, via)
    if window is not None:
        top, left, height, width = window
        planes = planes[:, top : top + height, left : left + width]
    return resized_once(planes, size).reshape(*values.shape[:-2], *size)


def resize_masks(masks, size, threshold=None, *, via=None, window=None, clip=None):
    values = resized(masks, size, via, window)
    result = values if threshold is None else values > threshold
    if clip is None:
        return result
    x1, y1, x2, y2 = clip.double().reshape(*masks.shape[:-2], 1, 1, 4).unbind(-1)
    xs, ys = torch.arange(values.shape[-1]) + 0.5, torch.arange(values.shape[-2])[:, None] + 0.5
    return result.masked_fill(~((x1 <= xs) & (xs < x2) & (y1 <= ys) & (ys < y2)), 0)


def resize_argmax(scores, size, *, weights=None, via=None, window=None):
    values = resized(scores, size, via, window)
    return (values if weights is None else values * weights.double()[..., None, None]).argmax(-3)
