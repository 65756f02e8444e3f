"""Bins that are `Σ row weight * column weight * pixel`. A pixel with no weight has no effect, whatever it holds.

`planes` is `[N, C, rows, columns, H, W]`, the map that each bin reads, or `[N, C, 1, 1, H, W]` if they all share one.
The result is `[K, C, rows, columns]`.
"""

import torch
from torch import Tensor

from boxwood._decompositions.bins import Taps
from boxwood._decompositions.precision import beyond_autocast


def by_gathering(planes: Tensor, images: Tensor, down: Taps, across: Taps) -> Tensor:
    """For a few taps. The work does not depend on the size of the map."""
    pixels = planes.permute(0, 2, 3, 4, 5, 1).contiguous()
    row, column = (torch.arange(size, device=planes.device) for size in planes.shape[2:4])

    def term(y: Tensor, row_weights: Tensor) -> Tensor:
        """One tap down with every tap across."""
        y, x = y[:, :, None, None], across.pixels[:, None]
        values = pixels[images[:, None, None, None], row[:, None, None], column[:, None], y, x]
        weights = (row_weights[:, :, None, None] * across.weights[:, None]).to(planes.dtype)[..., None]
        return (torch.where(weights > 0, values, 0) * weights).sum(3)

    terms = map(term, down.pixels.unbind(2), down.weights.unbind(2))
    return sum(terms, next(terms)).permute(0, 3, 1, 2)


def by_products(planes: Tensor, images: Tensor, down: Taps, across: Taps) -> Tensor:
    """For any number of taps, as products with whole maps. A pixel that is not finite gets no gradient."""
    dtype, planes = planes.dtype, beyond_autocast(planes)
    batch, _, _, _, height, width = planes.shape
    own_image = images[:, None] == torch.arange(batch, device=planes.device)
    along_y, along_x = down.dense(height).to(planes.dtype), across.dense(width).to(planes.dtype)

    def weigh(maps: Tensor) -> Tensor:
        """A row of bins at a time, to bound the memory."""
        by_row = maps.to(planes.dtype).permute(2, 0, 4, 3, 1, 5).contiguous().flatten(1, 2)
        rows = []
        for row, weights in enumerate(along_y.unbind(1)):
            stacked = (own_image[:, :, None] * weights[:, None]).flatten(1)
            lines = torch.einsum("kh,hjcw->kjcw", stacked, by_row[row % len(by_row)])
            rows.append(torch.einsum("kjcw,kjw->kcj", lines, along_x))
        return torch.stack(rows, 2)

    # Zero times infinity is NaN, so infinities are summed apart. A NaN counts as one of each sign.
    with torch.autocast(planes.device.type, enabled=False):  # For a device without float64.
        total = weigh(torch.where(planes.isfinite(), planes, 0))
        for infinity in (torch.inf, -torch.inf):
            total = total + torch.where(weigh((planes == infinity) | planes.isnan()) > 0, infinity, 0)
    return total.to(dtype)


def shared(input: Tensor) -> Tensor:
    return input[:, :, None, None]


def position_sensitive(input: Tensor, rows: int, columns: int) -> Tensor:
    return torch.unflatten(input, 1, (input.shape[1] // (rows * columns), rows, columns))
