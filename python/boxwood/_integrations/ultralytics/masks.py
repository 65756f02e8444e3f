"""From a segmenter's prototypes to each detection's mask, computed only inside its box."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwood import ops

_STRIDE = 4
"""Pixels of the model's input in one cell of the prototypes."""
_REACH = 2
"""A bilinear sample reads no cell whose centre is so far away."""


def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool
) -> Tensor | None:
    """`bboxes` are in the pixels of the model's input, which has this `shape`."""
    if masks_in.dtype != torch.float32 or bboxes.dtype != torch.float32:
        return None
    height, width = shape if upsample else protos.shape[1:]
    if not upsample:
        bboxes = bboxes * bboxes.new_tensor([width / shape[1], height / shape[0]] * 2)
    return _masks(_logits(protos, masks_in), (height, width), bboxes)


def process_mask_native(protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]) -> Tensor | None:
    """`bboxes` are in the pixels of a frame of this `shape`, which was shrunk and padded to make the model's input."""
    if masks_in.dtype != torch.float32 or bboxes.dtype != torch.float32:
        return None
    padded = [_STRIDE * cells for cells in protos.shape[1:]]
    scale = min(side / frame_side for side, frame_side in zip(padded, shape, strict=True))
    rows, columns = (max(round(frame_side * scale), 1) for frame_side in shape)
    top, left = (padded[0] - rows) // 2, (padded[1] - columns) // 2
    # If the frame's edge falls within a cell, Ultralytics first enlarges the cells until it does not. Resampling once
    # would move a few pixels, and with them the detections that it drops for having an empty mask.
    cell = math.gcd(_STRIDE, top, left, rows, columns)
    top, left, rows, columns = (length // cell for length in (top, left, rows, columns))
    logits = _logits(protos, masks_in)
    if cell < _STRIDE:
        in_cells = bboxes * bboxes.new_tensor([columns / shape[1], rows / shape[0]] * 2)
        needed = in_cells + bboxes.new_tensor([left - _REACH, top - _REACH, left + _REACH, top + _REACH])
        needed[:, 2:] += max(rows / shape[0], columns / shape[1])  # A box ends up to a pixel after its corner.
        logits = _stretched(logits, [side // cell for side in padded], needed, None)
    return _masks(logits[:, top : top + rows, left : left + columns], shape, bboxes)


def _logits(protos: Tensor, coefficients: Tensor) -> Tensor:
    return torch.unflatten(coefficients @ protos.float().flatten(1), 1, protos.shape[1:])


def _stretched(logits: Tensor, size: Sequence[int], clip: Tensor, threshold: float | None) -> Tensor:
    height, width = size
    frames = torch.tensor([0, 0, width, height], device=clip.device).expand(len(logits), 4)
    return ops.paste_masks(logits, frames, (height, width), threshold, "border", clip)


def _masks(logits: Tensor, size: Sequence[int], boxes: Tensor) -> Tensor:
    # Ultralytics tests a pixel's corner against the box, and `clip` its centre.
    return _stretched(logits, size, boxes.double() + 0.5, 0.0).view(torch.uint8)


def _trial(generator: torch.Generator) -> dict[str, Any]:
    protos, coefficients = (torch.randn(size, generator=generator, dtype=torch.float32) for size in [(3, 6, 8), (2, 3)])
    boxes = torch.tensor([[2, 3.5, 20.25, 14], [9.5, -1, 40, 30]], dtype=torch.float32)
    return {"protos": protos, "masks_in": coefficients, "bboxes": boxes}


def trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    for upsample in (False, True):
        yield _trial(generator) | {"shape": (24, 32), "upsample": upsample}


def native_trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    for shape in [(24, 48), (36, 24), (21, 32), (40, 64)]:
        yield _trial(generator) | {"shape": shape}
