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
"""The centre of every cell that a pixel reads is nearer than so many cells, even through two resamplings."""


def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool
) -> Tensor | None:
    """`bboxes` are in the pixels of the model's input, which has this `shape`."""
    if masks_in.dtype != torch.float32 or bboxes.dtype != torch.float32:
        return None
    height, width = shape if upsample else protos.shape[1:]
    if not upsample:
        bboxes = bboxes * bboxes.new_tensor([width / shape[1], height / shape[0]] * 2)
        if protos.is_cpu:
            return _cells_in_boxes(protos, masks_in, bboxes)
    needed = _cells_under(bboxes, (height, width), [0, 0, *protos.shape[1:]])
    return _masks(_logits(protos, masks_in, needed), (height, width), bboxes)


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
    window = [top, left, rows, columns]
    logits = _logits(protos, masks_in, _cells_under(bboxes, shape, [length / _STRIDE for length in window]))
    top, left, rows, columns = window = [length // cell for length in window]
    if cell < _STRIDE:
        logits = _stretched(logits, [side // cell for side in padded], _cells_under(bboxes, shape, window), None)
    return _masks(logits[:, top : top + rows, left : left + columns], shape, bboxes)


def _cells_under(boxes: Tensor, size: Sequence[int], window: Sequence[float]) -> Tensor:
    """Boxes that hold the cells which the pixels in `boxes` read.

    `window` is the top, left, height and width of the cells that are stretched over an image of this `size`.
    """
    top, left, rows, columns = window
    # A pixel is in a box if its corner is, so it may end a pixel beyond it.
    scaled = (boxes + boxes.new_tensor([0, 0, 1, 1])) * boxes.new_tensor([columns / size[1], rows / size[0]] * 2)
    return scaled + boxes.new_tensor([left - _REACH, top - _REACH, left + _REACH, top + _REACH])


def _are_between(length: int, starts: Tensor, ends: Tensor) -> Tensor:
    """For each start and end, which places along an axis are in that range."""
    places = torch.arange(length, device=starts.device)
    return (places >= starts[:, None]) & (places < ends[:, None])


def _rows_of_logits(protos: Tensor, coefficients: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of logits that `boxes` reach, and for each its detection and its place among the rows of all masks.

    In validation the whole product would take longer than everything else after the network.
    """
    _, height, width = protos.shape
    reached = _are_between(height, boxes[:, 1], boxes[:, 3]).T
    rows, detections = reached.nonzero(as_tuple=True)
    logits, counts = coefficients.new_empty(len(rows), width), reached.sum(1).tolist()
    factors = coefficients.index_select(0, detections).split(counts)
    for left, right, product in zip(factors, protos.float().unbind(1), logits.split(counts), strict=True):
        if len(left):
            torch.mm(left, right, out=product)
    return logits, detections, detections * height + rows


def _logits(protos: Tensor, coefficients: Tensor, needed: Tensor) -> Tensor:
    """Each detection's sum of the prototypes. Only the rows in its `needed` box are sure to be written."""
    shape = len(coefficients), *protos.shape[1:]
    if not protos.is_cpu:  # Choosing rows would wait for the GPU.
        return (coefficients @ protos.float().flatten(1)).view(shape)
    rows, _, places = _rows_of_logits(protos, coefficients, needed)
    return coefficients.new_empty(shape).flatten(0, 1).index_copy_(0, places, rows).view(shape)


def _cells_in_boxes(protos: Tensor, coefficients: Tensor, boxes: Tensor) -> Tensor:
    """Masks of the prototypes' own size, which need no resampling."""
    shape = len(coefficients), *protos.shape[1:]
    rows, detections, places = _rows_of_logits(protos, coefficients, boxes)
    inside = (rows > 0) & _are_between(shape[2], boxes[:, 0], boxes[:, 2]).index_select(0, detections)
    return inside.new_zeros(shape).flatten(0, 1).index_copy_(0, places, inside).view(shape).view(torch.uint8)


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
