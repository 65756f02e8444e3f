"""Bilinear sampling with zeros outside the map."""

import torch
from torch import Tensor


def working_dtype(*tensors: Tensor | None) -> torch.dtype:
    """What the kernels compute in."""
    return torch.float64 if any(t is not None and t.dtype == torch.float64 for t in tensors) else torch.float32


def sample(maps: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Samples `[B, C, H, W]` at `[B, P]` positions, in pixels, giving `[B, C, P]`. A NaN position gives NaN."""
    _, channels, height, width = maps.shape
    inside = (y >= -1) & (y < height) & (x >= -1) & (x < width)
    # Everything else reads the corner of a border of zeros, whatever the map holds.
    top, left = torch.where(inside, y.detach().floor(), height), torch.where(inside, x.detach().floor(), width)
    usable = inside | y.isnan() | x.isnan()
    down, right = torch.where(usable, y - top, 0)[:, None], torch.where(usable, x - left, 0)[:, None]
    bordered = torch.constant_pad_nd(maps, [1, 2, 1, 2]).flatten(2)
    corner = ((top.long() + 1) * (width + 3) + left.long() + 1)[:, None].expand(-1, channels, -1)

    def row(start: Tensor) -> Tensor:
        return bordered.gather(2, start) * (1 - right) + bordered.gather(2, start + 1) * right

    return row(corner) * (1 - down) + row(corner + (width + 3)) * down
