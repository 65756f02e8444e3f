"""The logits of YOLO's masks, inside their boxes alone.

A mask is a weighted sum of prototypes. The masks of one object share a window, so its pixels are gathered once and meet
them all in one product. Windows of about one size form a batch, which is padded to its largest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood._integrations.boxes import widened
from boxwood._integrations.host import Integers, beside

_PIXELS_IN_A_BATCH = 2**17
"""With 32 prototypes, they take 17 MB."""
_FEWEST_PIXELS = 16
"""Smaller windows are not worth a batch of their own."""


@dataclass(frozen=True)
class Batch:
    """N windows of P pixels, each for S masks."""

    masks: Tensor
    """`[N, S]`: their numbers. A window that has fewer repeats its last."""
    is_padding: Tensor
    """`[N, S]`: which of those are repeats."""
    rows: Tensor
    """`[N, P]`. A window that has fewer pixels goes on below its bottom."""
    columns: Tensor
    places: Tensor
    """`[N, P]`: the pixels in a flattened map, where any below the map are moved into it."""

    def inside(self, bounds: Tensor) -> Tensor:
        """`[N, S, P]`, from the `[N, S, 4]` `pixel_bounds` of the masks. S may be 1."""
        left, top, right, bottom = bounds[..., None].unbind(2)
        rows, columns = self.rows[:, None], self.columns[:, None]
        return (columns >= left) & (columns < right) & (rows >= top) & (rows < bottom)


def pixel_bounds(boxes: NDArray[Any], size: torch.Size) -> Integers:
    """The first column and row of a map that `crop_mask` keeps of each box, and those past the last."""
    bounds = np.ceil(boxes).clip(0, [size[1], size[0]] * 2)
    is_filled = (bounds[:, 2:] > bounds[:, :2]).all(1, keepdims=True)
    return np.where(is_filled, bounds, 0).astype(np.int64)


def logits_in_windows(
    prototypes: Tensor, coefficients: Tensor, images: Integers, bounds: Integers, starts: Integers
) -> Iterator[tuple[Batch, Tensor]]:
    """Each batch with its `[N, S, P]` logits, from `[B, C, H, W]` prototypes and the `[M, C]` coefficients of masks.

    `images` and `bounds` have a row for each mask. From each of `starts` to the next, masks share the window around
    their bounds.
    """
    height, width = prototypes.shape[2:]
    # Gradients from many windows add up here, which a half type would round at each step.
    table = widened(prototypes).permute(0, 2, 3, 1).flatten(0, 2)
    first_pixels = beside(images * (height * width), table)
    planned: Any = (
        (batch, (first_pixels[batch.masks[:, :1]] + batch.places).flatten())
        for batch in _batches(bounds, starts, height, width, table)
    )
    if table.requires_grad:
        # The backward pass of each gather would fill a whole table.
        batches, places = zip(*planned, strict=True)
        gathered = zip(batches, table.index_select(0, torch.cat(places)).split(list(map(len, places))), strict=True)
    else:
        gathered = ((batch, table.index_select(0, places)) for batch, places in planned)  # type: ignore[assignment]
    for batch, pixels in gathered:
        weights = coefficients.index_select(0, batch.masks.flatten()).unflatten(0, batch.masks.shape)
        yield batch, weights @ pixels.to(prototypes.dtype).unflatten(0, batch.places.shape).mT


def _batches(bounds: Integers, starts: Integers, height: int, width: int, like: Tensor) -> Iterator[Batch]:
    counts, corners = np.diff(starts, append=len(bounds)), np.minimum.reduceat(bounds[:, :2], starts)
    sides = (np.maximum.reduceat(bounds[:, 2:], starts) - corners).clip(1)
    areas = sides.prod(1)
    sizes = np.frexp(areas.clip(_FEWEST_PIXELS) - 1)[1]
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for windows in np.array_split(alike, min(-(-len(alike) * 2**size // _PIXELS_IN_A_BATCH), len(alike))):
            slots, lasts = np.arange(counts[windows].max()), counts[windows, None] - 1
            left, top, across = beside(np.column_stack([corners[windows], sides[windows, 0]]), like).int().split(1, 1)
            pixels = torch.arange(areas[windows].max(), dtype=torch.int32, device=like.device)
            down = pixels // across
            rows, columns = top + down, left + pixels - down * across
            masks, is_padding = starts[windows, None] + np.minimum(slots, lasts), slots > lasts
            places = (rows.clamp(max=height - 1) * width + columns).long()
            yield Batch(beside(masks, like), beside(is_padding, like), rows, columns, places)
