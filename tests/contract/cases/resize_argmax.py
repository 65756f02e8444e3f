import math
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.contract.cases.paste_masks import spoiled
from tests.contract.cases.resize_masks import BAD_CHAINS, chain, smooth
from tests.references.resize import resize_argmax


def awkward(leading, cells, size, **options):
    scores = choice([smooth, torch.randn])(*leading, *cells)
    weights = choice([None, None, torch.randn(leading[-1]), torch.rand(leading)])
    return {"scores": scores, "size": size, "weights": weights} | chain(cells) | options


def ties():
    """Each class comes three times, and all are 0 in a part of the image."""
    scores = smooth(4, 12, 20).repeat(3, 1, 1)[torch.randperm(12)]
    scores[:, 3:9, 5:15] = 0
    return awkward([12], (12, 20), (50, 200), scores=scores, weights=None)


def odd_values(values):
    scores = spoiled(smooth(5, 9, 30), 0.1, values)
    return awkward([5], (9, 30), choice([(9, 30), (27, 90), (40, 250)]), scores=scores)


def typical(step):
    count, classes = 2 + step, 7 + 2 * step
    scores, weights = smooth(count, classes, 6 + 2 * step, 11 + step), torch.rand(count, classes) + 0.5
    return {"scores": scores, "size": (17, 25), "weights": weights, "via": (24, 40), "window": (1, 2, 20, 33)}


CASE = Case(
    name="resize_argmax",
    reference=resize_argmax,
    typical=typical,
    large=lambda: {"scores": smooth(2, 20, 40, 40), "size": (300, 400)},
    awkward={
        "enlarged": lambda: awkward([9], (randint(2, 30), randint(2, 40)), (randint(40, 70), randint(60, 300))),
        "much enlarged": lambda: awkward([2, 3], (2, 3), (randint(100, 150), 200)),
        "shrunk": lambda: awkward([5], (randint(30, 70), randint(100, 400)), (20, randint(5, 90))),
        "one cell": lambda: awkward([8], choice([(1, 1), (1, 5), (5, 1)]), (17, 40)),
        "one class": lambda: awkward([3, 1], (4, 4), (9, 70)),
        "many classes": lambda: awkward([300], (5, 9), (12, 66)),
        "narrow image": lambda: awkward([9], (4, 4), (choice([1, 2, 9]), choice([1, 7, 16, 63, 64, 65]))),
        "leading axes": lambda: awkward(choice([[4, 1, 3], [1, 2, 1, 2, 4]]), (7, 6), (20, 30)),
        "ties": ties,
        "masked classes": lambda: odd_values([-math.inf]),
        "odd values": lambda: odd_values([math.nan, math.inf, -math.inf]),
    },
    empty={"no images": ({"scores": torch.zeros(0, 7, 6, 11), "weights": torch.zeros(0, 7)}, [(0, 17, 25)])},
    bad={
        "scores": [torch.zeros(shape) for shape in [(6, 11), (2, 0, 6, 11), (2, 7, 0, 11), (2, 8, 6, 11), ()]],
        "weights": [torch.zeros(shape) for shape in [(), (6,), (7, 2), (1, 7), (2, 7, 1)]],
    }
    | BAD_CHAINS,
    may_be_integer=("scores", "weights"),
    has_cuda_kernel=False,
    is_scriptable=False,
)
