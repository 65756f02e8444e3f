"""Bilinear sampling with zeros outside the map."""

import torch
from torch import Tensor


def sample(
    pixels: Tensor, y: Tensor, x: Tensor, height: int | Tensor, width: int | Tensor, start: int | Tensor = 0
) -> Tensor:
    """Samples `[B, C, S]` at `[B, P]` positions, giving `[B, C, P]`. A NaN position gives NaN.

    Each position is on a map of `height` x `width` that lies row by row from pixel `start` on.
    """
    _, channels, count = pixels.shape
    inside = (y >= -1) & (y < height) & (x >= -1) & (x < width)
    top, left = torch.where(inside, y.detach().floor(), -2), torch.where(inside, x.detach().floor(), -2)
    usable = inside | y.isnan() | x.isnan()
    down, right = torch.where(usable, y - top, 0)[:, None], torch.where(usable, x - left, 0)[:, None]
    # What is off the map reads one more pixel of zeros, whatever the map holds.
    padded = torch.constant_pad_nd(pixels, [0, 1])

    def corner(row: Tensor, column: Tensor) -> Tensor:
        is_on_map = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = torch.where(is_on_map, start + row * width + column, count)
        return padded.gather(2, index[:, None].expand(-1, channels, -1))

    def line(row: Tensor) -> Tensor:
        return corner(row, left.long()) * (1 - right) + corner(row, left.long() + 1) * right

    return line(top.long()) * (1 - down) + line(top.long() + 1) * down
