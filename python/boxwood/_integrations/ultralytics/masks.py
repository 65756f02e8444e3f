"""From a segmenter's prototypes to each detection's mask, computed only inside its box."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwood import ops

_STRIDE = 4
"""Pixels of the model's input in one cell of the prototypes."""


def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool
) -> Tensor | None:
    """`bboxes` are in the pixels of the model's input, which has this `shape`."""
    height, width = shape if upsample else protos.shape[1:]
    if not upsample:
        bboxes = bboxes * torch.tensor([width / shape[1], height / shape[0]] * 2, device=bboxes.device)
    return _masks(protos, masks_in, bboxes, (height, width), [0, 0, width, height])


def process_mask_native(protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]) -> Tensor | None:
    """`bboxes` are in the pixels of a frame of this `shape`, which was shrunk and padded to make the model's input."""
    padded = [_STRIDE * cells for cells in protos.shape[1:]]
    scale = min(side / frame_side for side, frame_side in zip(padded, shape, strict=True))
    (cells_down, (top, bottom)), (cells_across, (left, right)) = (
        _without_padding(side, frame_side, scale) for side, frame_side in zip(padded, shape, strict=True)
    )
    return _masks(protos[:, cells_down, cells_across], masks_in, bboxes, shape, [left, top, right, bottom])


def _without_padding(side: int, frame_side: int, scale: float) -> tuple[slice, tuple[float, float]]:
    """Along one axis: the cells that show the frame, and their two outer edges in the frame's pixels."""
    shown = max(round(frame_side * scale), 1)
    before = (side - shown) // 2
    first, end = before // _STRIDE, -(-(before + shown) // _STRIDE)
    if before % _STRIDE or shown % _STRIDE:
        # The frame's edge is then within a cell, and its samples reach the next one.
        first, end = max(first - 1, 0), min(end + 1, side // _STRIDE)
    start, stop = ((_STRIDE * cell - before) * frame_side / shown for cell in (first, end))
    return slice(first, end), (start, stop)


def _masks(
    protos: Tensor, coefficients: Tensor, boxes: Tensor, size: Sequence[int], extent: list[float]
) -> Tensor | None:
    """The prototypes are stretched over `extent`, in an image of this `size`."""
    if coefficients.dtype != torch.float32 or boxes.dtype != torch.float32:
        return None
    logits = (coefficients @ protos.float().flatten(1)).unflatten(1, protos.shape[1:])
    extents = torch.tensor(extent, dtype=torch.float64, device=boxes.device).expand(len(logits), 4)
    # Ultralytics tests a pixel's corner against the box, and `clip` its centre.
    return ops.paste_masks(logits, extents, size, 0.0, "border", boxes.double() + 0.5).view(torch.uint8)


def _trial(generator: torch.Generator) -> dict[str, Any]:
    protos, coefficients = (torch.randn(size, generator=generator, dtype=torch.float32) for size in [(3, 6, 8), (2, 3)])
    boxes = torch.tensor([[2, 3.5, 20.25, 14], [9.5, -1, 40, 30]], dtype=torch.float32)
    return {"protos": protos, "masks_in": coefficients, "bboxes": boxes}


def trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    for upsample in (False, True):
        yield _trial(generator) | {"shape": (24, 32), "upsample": upsample}


def native_trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    for shape in [(24, 48), (36, 24)]:
        yield _trial(generator) | {"shape": shape}
