"""Which pixels each bin reads along one axis, rounded as in `rust_src/ops/roi/bins.rs`.

`corners` is `[K, 2]`, not yet scaled. `size` is the side of the map.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from boxwood._decompositions.precision import wide


class Taps(NamedTuple):
    """Pixels and their wide weights, both `[K, bins, taps]`. A pixel may come twice, and a weight may be zero."""

    pixels: Tensor
    weights: Tensor

    def dense(self, size: int) -> Tensor:
        """The weight of every pixel, `[K, bins, size]`."""
        return self.weights.new_zeros(*self.weights.shape[:2], size).scatter_add(2, self.pixels, self.weights)


class Sampling(NamedTuple):
    ratio: int
    aligned: bool
    is_crop: bool = False
    """Whether the map is an image, which ends at its edge."""

    def reads(self, positions: Tensor, size: int) -> Tensor:
        reach = 0.5 if self.is_crop else 1
        return (positions >= -reach) & (positions <= size - 1 + reach)


def divide(tensor: Tensor, divisor: float) -> Tensor:
    """A true division. Given a plain number, CUDA would multiply by its reciprocal."""
    return tensor / tensor.new_full([1], divisor)


def sampled(corners: Tensor, scale: float, size: int, bins: int, sampling: Sampling, dtype: torch.dtype) -> Taps:
    """Bilinear samples, placed in float64 if the boxes or the sums, which are in `dtype`, are."""
    positions, shares = _samples(wide(corners), scale, size, bins, sampling)
    if torch.float64 not in (corners.dtype, dtype):
        # Far beyond the map, float32 is too coarse to place the few samples that fall on it.
        near = ((wide(corners) * scale).abs() <= 4 * size + 1024).all(1)[:, None, None]
        near_positions, near_shares = _samples(corners, scale, size, bins, sampling)
        positions, shares = torch.where(near, near_positions, positions), torch.where(near, near_shares, shares)
    low = positions.floor()
    fractions = positions - low
    pixels = torch.cat([low, low + 1], 2).long().clamp(max=size - 1)
    return Taps(pixels, torch.cat([(1 - fractions) * shares, fractions * shares], 2))


def _samples(corners: Tensor, scale: float, size: int, bins: int, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The position on the map of each sample and its share of the bin, both `[K, bins, samples]` and wide."""
    ratio, aligned, _ = sampling
    start, end = (corners * scale - 0.5 * aligned)[:, :, None, None].unbind(1)
    bin_size = divide(end - start if aligned else (end - start).clamp(min=1), bins)
    bin_starts = start + torch.arange(bins, device=corners.device)[:, None] * bin_size
    # Adaptive samples are more than half a pixel apart, so only so many of them can be on the map.
    most = ratio if ratio > 0 else 2 * size + 8
    count = wide(torch.full_like(bin_size, ratio) if ratio > 0 else bin_size.ceil())
    before_map = (-1 - wide(bin_starts)) / (wide(bin_size) / count) - 2
    skipped = torch.where(count > most, before_map.floor().minimum(count - most).clamp(min=0), 0)
    steps = torch.arange(most, device=corners.device)
    positions = bin_starts + ((skipped + steps).to(corners.dtype) + 0.5) * bin_size / count.to(corners.dtype)
    read = (steps < count) & sampling.reads(positions, size)
    return wide(torch.where(read, positions, 0)).clamp(0, size - 1), torch.where(read, 1 / count, 0)


def whole(corners: Tensor, scale: float, size: int, bins: int, inclusive: bool) -> tuple[Tensor, Tensor]:
    """Each bin's first pixel and the one after its last, both `[K, bins]`.

    If not `inclusive`, neither the far corner nor the last pixel of the map is covered.
    """

    def rounded(value: Tensor) -> Tensor:
        """Each float32 operation is its float64 twin, rounded. What float32 cannot hold stays as it is."""
        narrow = value.to(corners.dtype)
        return torch.where(narrow.isinf(), value, wide(narrow))

    exact = wide(corners)
    limit = torch.finfo(exact.dtype).max / 4
    scaled = rounded(exact * rounded(exact.new_full([1], scale))).clamp(-limit, limit)
    half_away_from_zero = scaled.trunc() + (2 * (scaled - scaled.trunc())).trunc()
    start, end = half_away_from_zero[:, :, None].unbind(1)
    bin_size = rounded(divide(rounded((end - start + int(inclusive)).clamp(min=1)), bins))
    edges = rounded(torch.arange(bins + 1, device=corners.device) * bin_size)
    last = size if inclusive else size - 1
    return (start + edges[:, :-1].floor()).clamp(0, last).long(), (start + edges[:, 1:].ceil()).clamp(0, last).long()


def mean(corners: Tensor, scale: float, size: int, bins: int) -> Taps:
    """The mean of whole pixels."""
    starts, ends = (edges[:, :, None] for edges in whole(corners, scale, size, bins, inclusive=False))
    pixels = torch.arange(size, device=corners.device)
    weights = torch.where((starts <= pixels) & (pixels < ends), 1 / wide(ends - starts), 0)
    return Taps(pixels.expand_as(weights), weights)
