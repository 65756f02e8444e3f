import math
from functools import partial
from random import choice, randint

import torch
import torchvision

from benches.workloads import stored_as
from tests.contract.case import Case
from tests.references.masks_to_boxes import inside, masks_to_boxes

DTYPES = [torch.bool, torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.float32]


def blobs(count, height, width):
    """Ellipses with holes, about three to an object. Some reach over the edge, and some are empty."""
    objects = torch.rand(count // 3 + 1, 4)
    x, y, across, down = (objects[torch.randint(len(objects), (count,))] + torch.randn(count, 4) / 40).T[
        ..., None, None
    ]
    xs, ys = (torch.arange(width) + 0.5) / width, (torch.arange(height)[:, None] + 0.5) / height
    return (torch.hypot((xs - x) / across, (ys - y) / down) < 0.5) & (torch.rand(count, height, width) < 0.9)


def specks(count, height, width):
    """So few pixels that each decides an edge."""
    return torch.rand(count, height, width) < 2 / (height * width)


def full(count, height, width):
    return torch.ones(count, height, width, dtype=torch.bool)


def with_values(masks, dtype):
    """Inside are values with a single bit, or whole floats. Outside may be -0."""
    if dtype == torch.bool:
        return masks
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        values = torch.tensor([0.0, -0.0, 0.0, -0.0, 1, 2, 255, info.max], dtype=dtype)
        return values[4 * masks + torch.randint(4, masks.shape)]
    return (masks.long() << torch.randint(8 * dtype.itemsize, masks.shape)).to(dtype)


def with_logits(masks, dtype):
    """Values around each of `THRESHOLDS`, and the dtype's extremes. With some thresholds, the background is inside."""
    if dtype == torch.bool:
        return (255 * masks.byte()).view(torch.bool)
    info = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    near = [-1, 0, 1, 2] + [-0.0, 0.1, 0.5, -0.5, math.nan, math.inf, -math.inf] * dtype.is_floating_point
    values = torch.tensor(
        [max(value, info.min) if value == -1 else value for value in [*near, info.min, info.max]], dtype=dtype
    )
    return values[masks * torch.randint(len(values), masks.shape)]


def within_ones(masks, step):
    """Part of larger masks, whose other pixels are inside."""
    count, height, width = masks.shape
    return masks.new_ones(count, height + 2, step * width + 3)[:, 1:-1, 3::step].copy_(masks)


LAYOUTS = {
    "by row": lambda masks: masks,
    "by column": partial(stored_as, order=[0, 2, 1]),
    "interleaved": partial(stored_as, order=[1, 2, 0]),
    "interleaved by column": partial(stored_as, order=[2, 1, 0]),
    "cropped": partial(within_ones, step=1),
    "every other column": partial(within_ones, step=2),
}
# The number of masks, their height and their width.
SIZES = {
    "one pixel": lambda: (randint(1, 70), 1, 1),
    "about a word": lambda: (randint(1, 20), choice([1, 7, 8, 9]), choice([7, 8, 9, 63, 64, 65])),
    "one row": lambda: (randint(1, 9), 1, choice([511, 512, 513, 9000])),
    "narrow": lambda: (randint(1, 9), choice([65, 700]), choice([1, 2, 3, 31])),
    "many": lambda: (choice([65, 130]), randint(5, 20), randint(5, 20)),
    "tall": lambda: (randint(3, 10), choice([64, 65, 150]), choice([64, 100, 129])),
}


THRESHOLDS = [0.0, 0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, -2.0, 300.0, math.inf, -math.inf]


def draw_threshold():
    return choice([None, choice(THRESHOLDS)])


def awkward(*size, threshold=None):
    masks = choice([blobs, blobs, blobs, specks, full])(*size)
    masks = choice(list(LAYOUTS.values()))((with_values if threshold is None else with_logits)(masks, choice(DTYPES)))
    return choice([masks, masks, masks[:, None]])


def arguments(size):
    threshold = draw_threshold()
    return {"masks": awkward(*size(), threshold=threshold), "threshold": threshold}


def typical(count, step):
    return blobs(count, 11 + 30 * step, 13 + 25 * step).float()


BAD_MASKS = [torch.zeros(shape) for shape in [(), (9,), (11, 13), (9, 2, 11, 13)]]

CASE = Case(
    name="masks_to_boxes",
    reference=masks_to_boxes,
    peer=lambda masks, threshold=None: torchvision.ops.masks_to_boxes(inside(masks, threshold)),
    typical=lambda step: {"masks": typical(9 + 5 * step, step)},
    large=lambda: {"masks": blobs(30, 300, 401)},
    awkward={name: partial(arguments, size) for name, size in SIZES.items()},
    empty={
        "no masks": ({"masks": torch.zeros(0, 11, 13)}, [(0, 4)]),
        "no rows": ({"masks": torch.zeros(9, 0, 13)}, [(9, 4)]),
        "no columns": ({"masks": torch.zeros(9, 11, 0)}, [(9, 4)]),
    },
    bad={"masks": BAD_MASKS, "threshold": [math.nan, "high"]},
    result_dtype=lambda _: torch.float32,
    may_be_integer=("masks",),
)
