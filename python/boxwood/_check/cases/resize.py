"""Resizing and connected components."""

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw
from boxwood._decompositions.resize import resize_argmax, resize_masks

_SIZE, _VIA, _WINDOW = (44, 150), (20, 50), (1, 2, 17, 45)


def cases(draw: Draw) -> list[Case]:
    return [
        *(_resize_masks(draw, threshold) for threshold in (None, 0.3)),
        Case(
            "resize_argmax",
            lambda scores, weights: ops.resize_argmax(scores, _SIZE, weights=weights, via=_VIA, window=_WINDOW),
            lambda scores, weights: resize_argmax(scores, weights, _SIZE, _VIA, _WINDOW),
            [],
            [draw.normal(2, 7, 9, 11), draw.uniform(7)],
        ),
        Case(
            "connected_components",
            lambda masks: ops.connected_components(masks)[1],
            region_areas,
            [],
            [draw.uniform(3, 13, 21) < 0.4],
        ),
    ]


def _resize_masks(draw: Draw, threshold: float | None) -> Case:
    return Case(
        "resize_masks" + ("" if threshold is None else " with a threshold"),
        lambda masks, clip: ops.resize_masks(masks, _SIZE, threshold, via=_VIA, window=_WINDOW, clip=clip),
        lambda masks, clip: resize_masks(masks, clip, _SIZE, threshold, _VIA, _WINDOW),
        [],
        [draw.uniform(13, 9, 11), 2 * draw.boxes(13)],
    )


def region_areas(masks: Tensor) -> Tensor:
    """Each pixel starts with a number of its own, and the largest spreads through its region."""
    numbers = torch.arange(1, masks.numel() + 1, dtype=torch.float32).view(masks.shape) * masks
    while not torch.equal(numbers, spread := torch.max_pool2d(numbers, 3, 1, 1) * masks):
        numbers = spread
    return (numbers.long().flatten().bincount()[numbers.long()] * masks).int()
