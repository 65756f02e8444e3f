import math
from functools import partial
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.contract.cases import masks_to_boxes as masks
from tests.references.mask_iou import mask_iou


def awkward(size):
    (count, *image), threshold = size(), masks.draw_threshold()
    draw = partial(masks.awkward, threshold=threshold)
    first = draw(count, *image)
    second = choice([first, draw(randint(1, count + 1), *image), draw(count, *image)])
    return {"masks1": first, "masks2": second, "metric": choice(["iou", "ios", "iof"]), "threshold": threshold}


CASE = Case(
    name="mask_iou",
    reference=mask_iou,
    typical=lambda step: {
        "masks1": masks.typical(9 + 5 * step, step),
        "masks2": masks.typical(7 + 3 * step, step),
        "metric": "iou",
    },
    large=lambda: {"masks1": masks.blobs(40, 300, 401), "masks2": masks.blobs(70, 300, 401)},
    awkward={name: partial(awkward, size) for name, size in masks.SIZES.items()}
    | {"several bands": partial(awkward, lambda: (3, 400, 333))},
    empty={
        "no rows": ({"masks1": torch.zeros(0, 11, 13)}, [(0, 7)]),
        "no columns": ({"masks2": torch.zeros(0, 11, 13)}, [(9, 0)]),
        "no pixels": ({"masks1": torch.zeros(9, 0, 13), "masks2": torch.zeros(7, 0, 13)}, [(9, 7)]),
    },
    bad={
        "masks1": masks.BAD_MASKS,
        "masks2": [*masks.BAD_MASKS, torch.zeros(7, 13, 11), torch.zeros(7, 11, 14)],
        "metric": ["giou", "IoU", None, 1],
        "threshold": [math.nan, "high"],
    },
    result_dtype=lambda _: torch.float32,
    may_be_integer=("masks1", "masks2"),
)
