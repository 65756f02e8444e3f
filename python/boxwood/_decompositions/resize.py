"""Resizing as the gathers of pasting. Unlike the kernels, it makes each step's whole image, as floats."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions.paste_masks import along_rows
from boxwood._decompositions.precision import wide, working_dtype

Sizes = Sequence[int] | None

_PIXELS_AT_ONCE = 1 << 23
"""Those of one part, which takes about twenty bytes for each."""


def _centres(pixels: int, like: Tensor) -> Tensor:
    return wide(torch.arange(pixels, device=like.device)) + 0.5


def _resized_once(values: Tensor, size: Sequence[int]) -> Tensor:
    for pixels in (size[1], size[0]):
        cells = values.shape[2]
        positions = (_centres(pixels, values) * (cells / pixels) - 0.5).clamp(0, cells - 1)
        values = along_rows(values, positions.expand(values.shape[0], -1)).mT
    return values


def _resized(values: Tensor, size: Sequence[int], via: Sizes, window: Sizes) -> Tensor:
    values = values.detach().to(working_dtype(values))
    if via is not None:
        values = _resized_once(values, via)
    if window is not None:
        values = values.narrow(1, window[0], window[2]).narrow(2, window[1], window[3])
    return _resized_once(values, size)


def resize_masks(
    masks: Tensor, clip: Tensor | None, size: Sequence[int], threshold: float | None, via: Sizes, window: Sizes
) -> Tensor:
    values = _resized(masks[:, 0] if masks.ndim == 4 else masks, size, via, window)
    result = values.to(masks.dtype) if threshold is None else values > threshold
    if clip is not None:
        x1, y1, x2, y2 = wide(clip.detach()).T[..., None, None]
        xs, ys = _centres(size[1], masks), _centres(size[0], masks)[:, None]
        result = result.masked_fill(~(((xs >= x1) & (xs < x2)) & ((ys >= y1) & (ys < y2))), 0)
    return result.contiguous()


def _weighted(scores: Tensor, weights: Tensor | None) -> Tensor:
    scores = scores.detach().to(working_dtype(scores))
    return scores if weights is None else scores * weights.detach().to(scores.dtype)[..., None, None]


def resize_argmax(scores: Tensor, weights: Tensor | None, size: Sequence[int], via: Sizes, window: Sizes) -> Tensor:
    values = _resized(_weighted(scores, weights).flatten(0, 1), size, via, window)
    return values.reshape(*scores.shape[:2], *size).argmax(1).contiguous()


def _parts(count: int, size: Sequence[int], via: Sizes) -> list[slice]:
    step = max(1, _PIXELS_AT_ONCE // max(math.prod(size), math.prod(via or ())))
    return [slice(start, start + step) for start in range(0, count, step)]


def fill_masks(
    result: Tensor,
    masks: Tensor,
    clip: Tensor | None,
    size: Sequence[int],
    threshold: float | None,
    via: Sizes,
    window: Sizes,
) -> None:
    """`resize_masks`, a few masks at a time."""
    for part in _parts(len(masks), size, via):
        result[part] = resize_masks(masks[part], None if clip is None else clip[part], size, threshold, via, window)


def fill_argmax(
    result: Tensor, scores: Tensor, weights: Tensor | None, size: Sequence[int], via: Sizes, window: Sizes
) -> None:
    """`resize_argmax`, a few classes at a time."""
    for winners, classes in zip(result.zero_(), _weighted(scores, weights), strict=True):
        best = classes.new_full((), -math.inf)
        for part in _parts(len(classes), size, via):
            values, indices = _resized(classes[part], size, via, window).max(0)
            wins = ~(values <= best) & ~best.isnan()
            best = values.where(wins, best)
            winners.copy_(torch.where(wins, indices + part.start, winners))
