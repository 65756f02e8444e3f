"""RoIAlign of rotated boxes, as gathers for one row of each bin's samples at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions import bins, rois
from boxwood._decompositions.bins import Sampling
from boxwood._decompositions.box_iou_rotated import direction
from boxwood._decompositions.precision import wide, working_dtype
from boxwood._errors import refusal


def _side(lengths: Tensor, scale: float, count: int, ratio: int, middle: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Each sample's distance from the centre along one side, and its share, both `[K, bins, samples]`.

    Only samples within `reach` of `middle` can be on the map.
    """
    bin_size = bins.divide(wide(lengths) * scale, count)[:, None, None]
    if ratio > 0:
        samples, most = torch.full_like(bin_size, ratio), ratio
    else:
        samples = wide(bins.divide(lengths * scale, count).ceil().clamp(min=0))[:, None, None]
        # Adaptive samples are more than half a pixel apart, so only so many of them are within reach.
        most = int(samples.max().clamp(1, 4 * reach + 8)) if len(lengths) else 1
    step = bin_size / samples.clamp(min=1)
    starts = (torch.arange(count, device=lengths.device)[:, None] - count / 2) * samples
    before_map = ((middle[:, None, None] - reach) / step - starts).floor() - 2
    skipped = torch.where(samples > most, before_map.minimum(samples - most).clamp(min=0), 0)
    nth = torch.arange(most, device=lengths.device)
    return (starts + skipped + nth + 0.5) * step, torch.where(nth < samples, 1 / samples, 0)


def _neighbours(positions: Tensor, size: int, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The two pixels around each position and their weights, along a new last axis."""
    is_read = sampling.reads(positions, size)
    positions = torch.where(is_read, positions, 0).clamp(0, size - 1)
    low = positions.floor()
    weights = torch.stack([1 - (positions - low), positions - low], -1) * is_read[..., None]
    return torch.stack([low, positions.ceil()], -1).long(), weights


def roi_align_rotated(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float, sampling_ratio: int
) -> Tensor:
    return pool(input, boxes, output_size, spatial_scale, Sampling(sampling_ratio, aligned=True))


def pool(input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float, sampling: Sampling) -> Tensor:
    sampling_ratio = sampling.ratio
    if sampling_ratio <= 0 and torch.compiler.is_compiling():
        reason = "adaptive samples of a rotated box do not fold into weights, and their number depends on the data"
        raise refusal("sampling_ratio", f"1 or more, to decompose roi_align_rotated: {reason}", sampling_ratio)
    table, (height, width) = rois.read(boxes.to(working_dtype(input, boxes)), input), input.shape[2:]
    pixels = input.to(working_dtype(input)).permute(0, 2, 3, 1).contiguous()
    centre_y, centre_x = (wide(table.numbers[:, column]) * spatial_scale - 0.5 for column in (1, 0))
    cos, sin = direction(wide(table.numbers[:, 4]))
    to_y, to_x, reach = (height - 1) / 2 - centre_y, (width - 1) / 2 - centre_x, (height + width) // 2 + 2
    down, row_shares = _side(
        table.numbers[:, 3], spatial_scale, output_size[0], sampling_ratio, to_y * cos - to_x * sin, reach
    )
    across, shares = _side(
        table.numbers[:, 2], spatial_scale, output_size[1], sampling_ratio, to_y * sin + to_x * cos, reach
    )
    centre_y, centre_x, cos, sin = (value[:, None, None, None] for value in (centre_y, centre_x, cos, sin))

    def term(row: Tensor, row_share: Tensor) -> Tensor:
        """The axes are box, row of bins, column of bins and sample, then the two of its corners."""
        row = row[:, :, None, None]
        y, y_weights = _neighbours(centre_y + row * cos + across[:, None] * sin, height, sampling)
        x, x_weights = _neighbours(centre_x - row * sin + across[:, None] * cos, width, sampling)
        share = (row_share[:, :, None, None] * shares[:, None])[..., None, None]
        weights = (y_weights[..., None] * x_weights[..., None, :] * share).to(pixels.dtype)[..., None]
        values = pixels[table.images.reshape(-1, 1, 1, 1, 1, 1), y[..., None], x[..., None, :]]
        return (torch.where(weights > 0, values, 0) * weights).sum((3, 4, 5))

    terms = map(term, down.unbind(2), row_shares.unbind(2))
    return table.finish(sum(terms, next(terms)).permute(0, 3, 1, 2), input)
