import math
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.references.paste_masks import paste_masks
from tests.support.accuracy import FLOATS


def around(count, height, width, largest=1.0):
    """Boxes on and around an image, with sides of up to `largest` times its own."""
    extent = torch.tensor([width, height])
    centres, halves = (1.2 * torch.rand(count, 2) - 0.1) * extent, largest / 2 * torch.rand(count, 2) * extent
    return torch.cat([centres - halves, centres + halves], 1)


def scene(count, cells, size, largest=1.0):
    return {"masks": torch.rand(count, *cells), "boxes": around(count, *size, largest), "image_size": size}


def typical(step):
    count, size = 5 + 2 * step, (37, 45)
    return scene(count, (6 + 2 * step, 11 + step), size) | {"clip": around(count, *size, 3)}


def awkward(count, cells, size, largest=1.0, **options):
    arguments = scene(count, cells, size, largest)
    drawn = {
        "masks": (2 * arguments["masks"] - 0.5).to(choice([*FLOATS, torch.float32])),
        "threshold": choice([None, None, None, 0.3, 0.0, -0.2]),
        "padding": choice(["zeros", "border"]),
        "clip": choice([None, None, around(count, *size, 2)]),
    }
    return arguments | drawn | options


def on_the_grid():
    """Edges pass through the centres and the corners of pixels, and many pixels fall on the centre of a cell."""
    arguments = awkward(30, (4, 8), (21, 35))
    corners = torch.randint(-8, 40, (2, 30, 2)) / 2
    boxes, clip = torch.cat([corners, corners + 2.0 ** torch.randint(5, (2, 30, 2))], 2)
    return arguments | {"boxes": boxes, "clip": choice([None, clip])}


def spoiled(tensor, share, values):
    odd = torch.tensor(values)[torch.randint(len(values), tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < share, odd.to(tensor.dtype), tensor)


def odd_boxes():
    values = [math.nan, math.inf, -math.inf, 0, 9.5, 3e38, -3e38, 1e9, -1e9, 1e-40]
    boxes, clip = (spoiled(around(60, 19, 23, 2), 0.15, values) for _ in range(2))
    return awkward(60, (5, 3), (19, 23), boxes=boxes, clip=choice([None, clip]))


def odd_values():
    arguments = on_the_grid()
    return arguments | {"masks": spoiled(arguments["masks"], 0.05, [math.nan, math.inf, -math.inf])}


CASE = Case(
    name="paste_masks",
    reference=paste_masks,
    typical=typical,
    large=lambda: scene(12, (28, 28), (300, 400)),
    awkward={
        "enlarged": lambda: awkward(6, (randint(2, 14), randint(2, 14)), (randint(40, 70), randint(60, 150)), 2),
        "shrunk": lambda: awkward(9, (randint(30, 70), randint(30, 70)), (20, 33), 0.6),
        "one cell": lambda: awkward(8, choice([(1, 1), (1, 5), (5, 1)]), (17, 40)),
        "narrow image": lambda: awkward(20, (4, 4), (choice([1, 2, 9]), choice([1, 7, 15, 16, 17])), 4),
        "wide image": lambda: awkward(1, (3, 90), (3, 4200), boxes=torch.tensor([[choice([-9.3, 30]), 0, 4180, 4]])),
        "bands": lambda: awkward(2, (9, 9), (randint(300, 400), 260), 1.5),
        "a channel axis": lambda: awkward(4, (1, 7, 6), (20, 30)),
        "integer masks": lambda: awkward(
            6,
            (7, 7),
            (30, 30),
            masks=torch.randint(2, (6, 7, 7)).to(choice([torch.bool, torch.uint8, torch.int16, torch.int64])),
            threshold=0.5,
        ),
        "on the grid": on_the_grid,
        "odd boxes": odd_boxes,
        "odd values": odd_values,
    },
    empty={
        "no masks": (
            {"masks": torch.zeros(0, 6, 11), "boxes": torch.zeros(0, 4), "clip": torch.zeros(0, 4)},
            [(0, 37, 45)],
        ),
    },
    bad={
        "masks": [
            *(torch.zeros(shape) for shape in [(5, 6), (5, 2, 6, 6), (5, 0, 6), (5, 6, 0), (4, 6, 6), ()]),
            torch.zeros(5, 6, 6, dtype=torch.uint8),
        ],
        "boxes": [torch.zeros(5, 5), torch.zeros(6, 4), torch.zeros(4), torch.zeros(5, 4, dtype=torch.bool), None],
        "clip": [torch.zeros(5, 2), torch.zeros(1, 4), torch.zeros(5, 4, dtype=torch.bool)],
        "image_size": [0, (5, -1), (3, 20, 20), 2.5, None, (2**31, 1)],
        "threshold": [math.nan, "half"],
        "padding": ["reflection", 1, None],
    },
    result_dtype=lambda arguments: arguments["masks"].dtype if arguments.get("threshold") is None else torch.bool,
    may_be_integer=("boxes", "clip"),
)
