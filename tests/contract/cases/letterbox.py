import math
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.references.letterbox import letterbox


def frame(*shape):
    return (255 * torch.rand(shape)).to(choice([torch.uint8, torch.uint8, torch.float32, torch.float16, torch.int16]))


def awkward(images, channels=3, **options):
    drawn = {
        "size": choice([1, 16, 33, (17, 40), (64, 9)]),
        "fill": choice([114, 0, (255 * torch.rand(channels)).tolist()]),
        "mean": choice([0.0, (9 * torch.rand(channels)).tolist()]),
        "std": choice([255.0, (50 + torch.rand(channels)).tolist()]),
    }
    return drawn | {"images": images, "channels_first": False} | options


CASE = Case(
    name="letterbox",
    reference=letterbox,
    result_dtype=lambda _arguments: torch.float32,
    typical=lambda step: {"images": 255 * torch.rand(11 + 9 * step, 18 + 4 * step, 3), "size": (14, 16)},
    large=lambda: {"images": [frame(700, 1100, 3), frame(900, 333, 3)], "size": 320},
    awkward={
        "shrunk": lambda: awkward(frame(randint(70, 200), randint(70, 200), 3)),
        "bytes": lambda: awkward(
            frame(randint(40, 99), randint(97, 200), channels := choice([1, 3, 3, 4])).byte(), channels
        ),
        "without alpha": lambda: awkward(frame(50, randint(97, 200), 4).byte()[..., :3]),
        "enlarged": lambda: awkward(frame(randint(1, 6), randint(1, 6), 3)),
        "thin": lambda: awkward(frame(*choice([(1, 300), (300, 1), (2, 999)]), 3)),
        "halves to round": lambda: awkward([frame(rows, 32, 3) for rows in (1, 3, 5, 7, 9)], size=16),
        "several sizes": lambda: awkward([frame(20, 50, 3), frame(2, 41, 13, 3), frame(0, 9, 9, 3), frame(16, 16, 3)]),
        "grey": lambda: awkward(choice([frame(20, 31), [frame(20, 31), frame(9, 8, 1)]]), 1),
        "other channels": lambda: awkward(frame(30, 21, channels := choice([2, 4, 5, 9])), channels),
        "planar": lambda: awkward(choice([frame(3, 20, 31), frame(2, 3, 31, 20)]), channels_first=True),
    },
    empty={
        "zero batch": ({"images": torch.zeros(0, 11, 18, 3)}, [(0, 3, 14, 16)]),
        "no channels": ({"images": torch.zeros(11, 18, 0)}, [(1, 0, 14, 16)]),
    },
    bad={
        "images": [
            *(torch.zeros(shape) for shape in [(9,), (0, 9, 3), (9, 0, 3), (3, 40, 50), (1, 1, 9, 9, 3)]),
            torch.zeros(9, 9, 3).long(),
            [torch.zeros(9, 9, 3), torch.zeros(9, 9, 4)],
            [],
        ],
        "size": [0, (9, 0), -1, (9, 9, 3), 2.5, None, 2**31],
        "fill": [math.nan, math.inf, [1, 2], [], "grey"],
        "mean": [math.nan, [1, 2]],
        "std": [0, math.inf, [1, 2]],
        "channels_first": ["yes"],
    },
    has_cuda_kernel=False,
    takes_any_axes=True,
)
