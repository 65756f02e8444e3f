"""Pooling of whole pixels: their maximum, and their position-sensitive mean."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions import bins, rois, separable
from boxwood._decompositions.precision import working_dtype
from boxwood._errors import refusal

_Edges = tuple[Tensor, Tensor]


def ps_roi_pool(input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float) -> Tensor:
    table, planes = rois.read(boxes, input), separable.position_sensitive(input.to(working_dtype(input)), *output_size)
    down = bins.mean(table.down, spatial_scale, input.shape[2], output_size[0])
    across = bins.mean(table.across, spatial_scale, input.shape[3], output_size[1])
    return table.finish(separable.by_products(planes, table.images, down, across), input)


def roi_pool(input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float) -> Tensor:
    return roi_pool_with_argmax(input, boxes, output_size, spatial_scale)[0]


def roi_pool_with_argmax(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    """Ranks the pixels of each plane, so that a bin's first maximum is its least rank."""
    table, (_, channels, height, width) = rois.read(boxes, input), input.shape
    # Only the dispatcher calls this, so torch.compile never traces the question and gets it wrong.
    if torch.compiler.is_exporting() and any(isinstance(side, torch.SymInt) for side in (height, width)):
        reason = "its decomposition takes a step for each doubling of a side, and a graph has a fixed number of steps"
        raise refusal("input", f"a static height and width for roi_pool: {reason}", list(input.shape))
    down = bins.whole(table.down, spatial_scale, height, output_size[0], inclusive=True)
    across = bins.whole(table.across, spatial_scale, width, output_size[1], inclusive=True)
    pixels = input.to(working_dtype(input)).flatten(2)
    order = (0 - pixels.detach()).argsort(dim=2, stable=True)  # NaN comes last, and the two zeros tie.
    places = torch.arange(height * width, dtype=torch.int32, device=input.device).expand_as(order)
    ranks = torch.empty_like(places).scatter(2, order, places).transpose(1, 2).unflatten(1, (height, width))
    least = _least(ranks.contiguous(), table.images, down, across).permute(0, 3, 1, 2).long()
    planes = table.images[:, None, None, None], torch.arange(channels, device=input.device)[:, None, None]
    argmax = order[(*planes, least)]
    maxima = pixels[(*planes, argmax)]
    filled = (down[0] < down[1])[:, None, :, None] & (across[0] < across[1])[:, None, None]
    found = filled & table.usable[:, None, None, None]
    return table.finish(torch.where(filled, maxima, 0), input), torch.where(found, argmax, -1).int()


def _least(ranks: Tensor, images: Tensor, down: _Edges, across: _Edges) -> Tensor:
    """The minimum of `[N, H, W, C]` in each bin, `[K, rows, columns, C]`, and any one rank for an empty bin.

    Four overlapping windows whose sides are powers of two cover a bin, and their minima come by doubling.
    """
    (heights, row_levels, y), (widths, column_levels, x) = _cover(down, ranks.shape[1]), _cover(across, ranks.shape[2])
    windows = _of_each_width(ranks, widths)
    index = column_levels[:, None, :, None, None], images[:, None, None, None, None]

    def at_corners(windows: Tensor) -> Tensor:
        tops = y.clamp(max=windows.shape[2] - 1)[:, :, None, :, None]
        return windows[(*index, tops, x[:, None, :, None])].amin((3, 4))

    least = at_corners(windows)
    for level, height in enumerate(heights[:-1], 1):
        windows = windows[:, :, :-height].minimum(windows[:, :, height:])
        least = torch.where(row_levels[:, :, None, None] == level, at_corners(windows), least)
    return least


def _of_each_width(ranks: Tensor, widths: list[int]) -> Tensor:
    """`[width, N, H, W, C]`: the minimum from each pixel rightwards. Windows that wrap around are never read."""
    levels = [ranks]
    for width in widths[:-1]:
        levels.append(levels[-1].minimum(levels[-1].roll(-width, 2)))
    return torch.stack(levels)


def _cover(edges: _Edges, size: int) -> tuple[list[int], Tensor, Tensor]:
    """The powers of two up to `size`, which of them is the longest to fit each bin, and where its two windows start."""
    starts, ends = edges
    sides, levels, last = [1], torch.zeros_like(starts), ends - 1
    while (side := 2 * sides[-1]) <= size:
        fits = ends - starts >= side
        sides, levels, last = [*sides, side], levels + fits, torch.where(fits, ends - side, last)
    return sides, levels, torch.stack([starts, last], 2).clamp(0, size - 1)
