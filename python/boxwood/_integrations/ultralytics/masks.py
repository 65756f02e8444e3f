"""From a segmenter's prototypes to each detection's mask, computed only inside its box."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.host import row_beside
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row

_STRIDE = 4
"""Pixels of the model's input in one cell of the prototypes."""
_REACH = 2
"""The centre of every cell that a pixel reads is nearer than so many cells, even through two resamplings."""
_FEWEST_DETECTIONS, _LARGEST_SHARE = 64, 0.5
"""A product for each row of the prototypes beats the whole one for so many boxes, if they reach so few rows."""


def _process_mask(protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool) -> Tensor:
    """`bboxes` are in the pixels of the model's input, which has this `shape`."""
    _expect_usual(masks_in, bboxes)
    if upsample:
        return _masks(_logits(protos, masks_in, bboxes, shape, [0, 0, *protos.shape[1:]]), shape, bboxes)
    if _are_many(masks_in):
        boxes = bboxes * row_beside([protos.shape[2] / shape[1], protos.shape[1] / shape[0]] * 2, bboxes)
        if (reached := _few_rows(protos, boxes)) is not None:
            return _cells_in_boxes(protos, masks_in, boxes, reached)
    raise Declined("the original is as fast on small masks, unless they are many and mostly empty")


def _process_mask_native(protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]) -> Tensor:
    """`bboxes` are in the pixels of a frame of this `shape`, which was shrunk and padded to make the model's input."""
    _expect_usual(masks_in, bboxes)
    if tuple(shape) == protos.shape[1:]:
        raise Declined("the original is as fast on masks that need no resizing")
    padded = [_STRIDE * cells for cells in protos.shape[1:]]
    scale = min(side / frame_side for side, frame_side in zip(padded, shape, strict=True))
    rows, columns = (max(round(frame_side * scale), 1) for frame_side in shape)
    top, left = (padded[0] - rows) // 2, (padded[1] - columns) // 2
    # If the frame's edge falls within a cell, Ultralytics first enlarges the cells until it does not. Resampling once
    # would move a few pixels, and with them the detections that it drops for having an empty mask.
    cell = math.gcd(_STRIDE, top, left, rows, columns)
    window = [top, left, rows, columns]
    logits = _logits(protos, masks_in, bboxes, shape, [length / _STRIDE for length in window])
    top, left, rows, columns = window = [length // cell for length in window]
    if cell < _STRIDE:
        logits = _stretched(logits, [side // cell for side in padded], _cells_under(bboxes, shape, window), None)
    return _masks(logits[:, top : top + rows, left : left + columns], shape, bboxes)


def _expect_usual(coefficients: Tensor, boxes: Tensor) -> None:
    if coefficients.dtype != torch.float32 or boxes.dtype != torch.float32:
        raise Declined("the predictions are not float32")
    if len(coefficients) == 0:
        raise Declined("there are no detections")
    if boxes.shape != (len(coefficients), 4):
        raise Declined("its shapes are unusual")


def _cells_under(boxes: Tensor, size: Sequence[int], window: Sequence[float]) -> Tensor:
    """Boxes that hold the cells which the pixels in `boxes` read.

    `window` is the top, left, height and width of the cells that are stretched over an image of this `size`.
    """
    top, left, rows, columns = window
    # A pixel is in a box if its corner is, so it may end a pixel beyond it.
    scaled = (boxes + row_beside([0, 0, 1, 1], boxes)) * row_beside([columns / size[1], rows / size[0]] * 2, boxes)
    return scaled + row_beside([left - _REACH, top - _REACH, left + _REACH, top + _REACH], boxes)


def _are_between(length: int, starts: Tensor, ends: Tensor) -> Tensor:
    """For each start and end, which places along an axis are in that range."""
    places = torch.arange(length, device=starts.device)
    return (places >= starts[:, None]) & (places < ends[:, None])


def _are_many(coefficients: Tensor) -> bool:
    """Never on a GPU, where choosing rows would wait for it."""
    return coefficients.is_cpu and len(coefficients) >= _FEWEST_DETECTIONS


def _few_rows(protos: Tensor, boxes: Tensor) -> Tensor | None:
    """For each row of the prototypes, which of the boxes reach it. None if too many do."""
    reached = _are_between(protos.shape[1], boxes[:, 1], boxes[:, 3]).T
    return reached if reached.sum() <= _LARGEST_SHARE * reached.numel() else None


def _rows_of_logits(protos: Tensor, coefficients: Tensor, reached: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of logits that are `reached`, and for each its detection and its place among the rows of all masks.

    In validation the whole product would take longer than everything else after the network.
    """
    _, height, width = protos.shape
    rows, detections = reached.nonzero(as_tuple=True)
    logits, counts = coefficients.new_empty(len(rows), width), reached.sum(1).tolist()
    factors = coefficients.index_select(0, detections).split(counts)
    for left, right, product in zip(factors, protos.float().unbind(1), logits.split(counts), strict=True):
        if len(left):
            torch.mm(left, right, out=product)
    return logits, detections, detections * height + rows


def _logits(
    protos: Tensor, coefficients: Tensor, boxes: Tensor, size: Sequence[int], window: Sequence[float]
) -> Tensor:
    """Each detection's sum of the prototypes. Only the rows of `_cells_under` its box are sure to be written."""
    shape = len(coefficients), *protos.shape[1:]
    reached = _few_rows(protos, _cells_under(boxes, size, window)) if _are_many(coefficients) else None
    if reached is None:
        return (coefficients @ protos.float().flatten(1)).view(shape)
    rows, _, places = _rows_of_logits(protos, coefficients, reached)
    return coefficients.new_empty(shape).flatten(0, 1).index_copy_(0, places, rows).view(shape)


def _cells_in_boxes(protos: Tensor, coefficients: Tensor, boxes: Tensor, reached: Tensor) -> Tensor:
    """Masks of the prototypes' own size, which need no resampling."""
    shape = len(coefficients), *protos.shape[1:]
    rows, detections, places = _rows_of_logits(protos, coefficients, reached)
    inside = (rows > 0) & _are_between(shape[2], boxes[:, 0], boxes[:, 2]).index_select(0, detections)
    return inside.new_zeros(shape).flatten(0, 1).index_copy_(0, places, inside).view(shape).view(torch.uint8)


def _stretched(logits: Tensor, size: Sequence[int], clip: Tensor, threshold: float | None) -> Tensor:
    height, width = size
    frames = row_beside([0, 0, width, height], clip).expand(len(logits), 4)
    return ops.paste_masks(logits, frames, (height, width), threshold, "border", clip)


def _masks(logits: Tensor, size: Sequence[int], boxes: Tensor) -> Tensor:
    # Ultralytics tests a pixel's corner against the box, and `clip` its centre.
    return _stretched(logits, size, boxes.double() + 0.5, 0.0).view(torch.uint8)


def _call(generator: torch.Generator, shape: tuple[int, int], copies: int = 1) -> dict[str, object]:
    protos, coefficients = (trial.uniform(generator, *size) - 0.5 for size in [(3, 6, 8), (2, 3)])
    boxes = torch.tensor([[2, 3.5, 20.25, 10], [9.5, -1, 40, 12]], dtype=torch.float32)
    return {
        "protos": protos,
        "masks_in": coefficients.repeat(copies, 1),
        "bboxes": boxes.repeat(copies, 1),
        "shape": shape,
    }


def _trial(generator: torch.Generator) -> Iterator[Call]:
    yield _call(generator, (24, 32)) | {"upsample": True}
    yield _call(generator, (24, 32), copies=_FEWEST_DETECTIONS // 2) | {"upsample": False}


def _native_trial(generator: torch.Generator) -> Iterator[Call]:
    for shape in [(24, 48), (36, 24), (21, 32), (40, 64)]:
        yield _call(generator, shape)


_HELPERS = "crop_mask", "torch.nn.functional:interpolate"

ROWS = [
    Row("ultralytics.utils.ops:process_mask", _process_mask, _trial, _HELPERS),
    Row("ultralytics.utils.ops:process_mask_native", _process_mask_native, _native_trial, (*_HELPERS, "scale_masks")),
]
