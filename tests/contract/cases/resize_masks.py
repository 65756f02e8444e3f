import math
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.contract.cases.paste_masks import around, spoiled
from tests.references.resize import resize_masks
from tests.support.accuracy import FLOATS


def smooth(*shape):
    """Blobs, so that whole blocks lie on one side of a threshold."""
    coarse = torch.randn(1, math.prod(shape[:-2]), 3, 4)
    return torch.nn.functional.interpolate(coarse, shape[-2:], mode="bicubic").reshape(shape)


def chain(cells, vias=(0.3, 1, 1.7, 4)):
    """With or without each of the first two steps."""
    via = choice([None, [max(1, round(choice(vias) * side)) for side in cells]])
    height, width = via or cells
    top, left = randint(0, height // 3), randint(0, width // 3)
    window = top, left, randint((height - top + 1) // 2, height - top), randint((width - left + 1) // 2, width - left)
    return {"via": via, "window": choice([None, window])}


def awkward(leading, cells, size, **options):
    masks = choice([smooth, torch.randn])(*leading, *cells).to(choice([*FLOATS, torch.float32]))
    clip = choice([None, around(math.prod(leading), *size, 2).view(*leading, 4)])
    return (
        {"masks": masks, "size": size, "threshold": choice([None, 0.37, -0.21]), "clip": clip} | chain(cells) | options
    )


def odd_values():
    masks = spoiled(smooth(6, 9, 11), 0.03, [math.nan, math.inf, -math.inf])
    return awkward([6], (9, 11), choice([(9, 11), (27, 33), (40, 150)]), masks=masks)


def odd_clips():
    return awkward(
        [40], (5, 3), (19, 70), clip=spoiled(around(40, 19, 70, 2), 0.2, [math.nan, math.inf, -math.inf, 9.5])
    )


def typical(step):
    count, size = 5 + 2 * step, (37, 45)
    masks, clip = smooth(count, 6 + 2 * step, 11 + step), around(count, *size, 3)
    return {"masks": masks, "size": size, "via": (24, 40), "window": (1, 2, 20, 33), "clip": clip}


BAD_CHAINS = {
    "size": [0, (5, -1), (3, 20, 20), 2.5, None, (2**31, 1)],
    "via": [0, (5, -1), (3, 20, 20), 2.5, (2**31, 1)],
    "window": [
        3,
        (0, 0, 5),
        (0, 0, 0, 5),
        (-1, 0, 5, 5),
        (0, 0, 25, 5),
        (0, 36, 5, 5),
        (0, 0, 2.5, 5),
        (2**62, 0, 2**62, 5),
    ],
}

CASE = Case(
    name="resize_masks",
    reference=resize_masks,
    typical=typical,
    large=lambda: {"masks": smooth(12, 40, 40), "size": (300, 400), "threshold": 0.0, "via": 160},
    awkward={
        "enlarged": lambda: awkward([4], (randint(2, 30), randint(2, 40)), (randint(40, 70), randint(60, 300))),
        "shrunk": lambda: awkward([5], (randint(30, 70), randint(100, 400)), (20, randint(5, 90))),
        "the same size": lambda: awkward([3], (20, 70), (20, 70)),
        "one cell": lambda: awkward([8], choice([(1, 1), (1, 5), (5, 1)]), (17, 40)),
        "narrow image": lambda: awkward([9], (4, 4), (choice([1, 2, 9]), choice([1, 7, 16, 63, 64, 65]))),
        "wide image": lambda: awkward([2], (3, 90), (3, 4300)),
        "bands": lambda: awkward([2], (19, 19), (randint(300, 400), 260)),
        "leading axes": lambda: awkward(choice([[], [4, 1], [2, 3], [1, 2, 1, 2, 1]]), (7, 6), (20, 30)),
        "integer masks": lambda: awkward(
            [6],
            (7, 7),
            (30, 130),
            masks=(smooth(6, 7, 7) > 0).to(choice([torch.bool, torch.uint8, torch.int16, torch.int64])),
            threshold=choice([0.0, 0.3712]),
        ),
        "odd values": odd_values,
        "odd clips": odd_clips,
    },
    empty={"no masks": ({"masks": torch.zeros(0, 6, 11), "clip": torch.zeros(0, 4)}, [(0, 37, 45)])},
    bad={
        "masks": [
            *(torch.zeros(shape) for shape in [(5,), (5, 0, 6), (5, 6, 0), (4, 6, 6), ()]),
            torch.zeros(5, 6, 6, dtype=torch.uint8),
        ],
        "clip": [torch.zeros(5, 2), torch.zeros(1, 4), torch.zeros(4, 5), torch.zeros(5, 4, dtype=torch.bool)],
        "threshold": [math.nan, "half"],
    }
    | BAD_CHAINS,
    result_dtype=lambda arguments: arguments["masks"].dtype if arguments.get("threshold") is None else torch.bool,
    may_be_integer=("clip",),
    has_cuda_kernel=False,
    is_scriptable=False,
)
