"""Pasting as two gathers along each axis. Unlike the kernels, it computes every pixel of every image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood._decompositions.precision import wide, working_dtype


def paste_masks(
    masks: Tensor, boxes: Tensor, clip: Tensor | None, image_size: Sequence[int], threshold: float | None, padding: str
) -> Tensor:
    values = (masks[:, 0] if masks.ndim == 4 else masks).detach().to(working_dtype(masks))
    boxes, windows = wide(boxes.detach()), []
    for axis in (0, 1):
        centres = torch.arange(image_size[1 - axis], dtype=boxes.dtype, device=boxes.device) + 0.5
        start, end, cells = boxes[:, axis, None], boxes[:, axis + 2, None], values.shape[2]
        window = ((end > start) & (end - start).isfinite()).expand(-1, centres.shape[0])
        for table in (clip, boxes if padding == "border" else None):
            if table is not None:
                window = window & (centres >= table[:, axis, None]) & (centres < table[:, axis + 2, None])
        # A number divided by a tensor would be rounded twice, through the reciprocal.
        positions = (centres - start) * (torch.full_like(start, cells) / (end - start)) - 0.5
        positions = positions.clamp(0, cells - 1) if padding == "border" else positions.clamp(-1, cells)
        values = along_rows(values, torch.where(window, positions, -1)).mT
        windows.append(window)
    if threshold is None:
        return values.to(masks.dtype).contiguous()
    return ((values > threshold) & windows[0][:, None] & windows[1][:, :, None]).contiguous()


def along_rows(values: Tensor, positions: Tensor) -> Tensor:
    """Samples each row of `[N, rows, cells]` at its `[N, pixels]` positions. A cell with no weight has no effect."""
    first, last_cell = positions.floor(), values.shape[2] - 1

    def term(cells: Tensor, weights: Tensor) -> Tensor:
        taken = values.gather(2, cells.clamp(0, last_cell).long()[:, None].expand(-1, values.shape[1], -1))
        counts = (cells >= 0) & (cells <= last_cell) & (weights > 0)
        return torch.where(counts[:, None], taken * weights.to(values.dtype)[:, None], 0)

    return term(first, 1 - (positions - first)) + term(first + 1, positions - first)
