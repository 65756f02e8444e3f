"""What the rows of NMS and its relatives share: how results are compared, and large or hard scenes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import workloads
from .row import Contest, Contestant

# Makes hard boxes from small, scattered ones and the side of their scene.
Spoil = Callable[[Tensor, float], Tensor]


def kept_difference(scores: Tensor, result: Any, expected: Any) -> str | None:
    """How two lists of kept indices differ, apart from the order of tied scores, which peers leave open."""
    got, wanted = (
        np.asarray(kept.cpu() if isinstance(kept, Tensor) else kept, np.int64) for kept in (result, expected)
    )
    scores = scores.cpu()
    if strays := len(np.setxor1d(got, wanted)):
        return f"{strays:,} boxes kept by only one of the two, of {len(wanted):,}"
    return None if torch.equal(scores[got], scores[wanted]) else "another order"


def judged(operands: Sequence[Tensor], contestants: list[Contestant], ours: Callable[..., Tensor]) -> Contest:
    """On a GPU torchvision rounds IoUs otherwise, and shifts more boxes by their labels, so it cannot be the judge."""
    return Contest(
        operands, contestants, partial(kept_difference, operands[1]), lambda: ours(*map(Tensor.cpu, operands))
    )


def side_by_side(draws: list[tuple[Tensor, ...]]) -> list[Tensor]:
    """Several draws of (boxes, scores, ...) as one, in two lines of tiles, so that the density stays the same."""
    step = max(float(boxes.max() - boxes.min()) for boxes, *_ in draws)
    tiles = [(boxes + step * torch.tensor(divmod(i, 2)).repeat(2), *rest) for i, (boxes, *rest) in enumerate(draws)]
    return [torch.cat(column) for column in zip(*tiles, strict=True)]


def partly_huge(share: float, boxes: Tensor, side: float) -> Tensor:
    count = int(share * len(boxes))
    boxes[:count] = workloads.scattered_boxes(count, side, side, side / 3, side)
    return boxes


def partly_specks(share: float, boxes: Tensor, _side: float) -> Tensor:
    specks = boxes[: int(share * len(boxes))]
    specks[:, 2:] = specks[:, :2] + 0.01
    return boxes


def hard_scene(spoil: Spoil, count: int, side: float, multiple: int) -> tuple[Tensor, Tensor, Tensor]:
    """Hard boxes, ordinary ones and scores. A `multiple` of the boxes keeps their density."""
    count, side = count * multiple, side * multiple**0.5
    boxes, scores = workloads.scattered_boxes(count, side, side, 10, 40), torch.rand(count)
    return spoil(boxes.clone(), side), boxes, scores
