from functools import partial
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.references.box_iou import box_iou

FORMATS = ["xyxy", "xywh", "cxcywh"]
METRICS = ["iou", "ios", "iof", "giou", "diou", "ciou"]


def scattered(*shape, fmt="xyxy"):
    place, sides = 40 * torch.rand(*shape, 2), 4 + 50 * torch.rand(*shape, 2)
    return torch.cat([place, place + sides if fmt == "xyxy" else sides], -1)


def pairs(first, second=None, fmt=None, metric=None):
    """Aligned unless `second` is given. Settings that are not given are drawn."""
    fmt, metric = fmt or choice(FORMATS), metric or choice(METRICS)
    boxes1, boxes2 = scattered(*first, fmt=fmt), scattered(*second or first, fmt=fmt)
    if fmt != "xyxy":
        # Corners are then exact in float32. Their rounding could make a tie of two edges, where the derivative jumps.
        boxes1, boxes2 = ((boxes * 1024).round() / 1024 for boxes in (boxes1, boxes2))
    return {"boxes1": boxes1, "boxes2": boxes2, "fmt": fmt, "aligned": second is None, "metric": metric}


def on_a_grid():
    """Many boxes are equal, touch, or have an edge in common."""
    arguments = pairs([30], [21])
    return arguments | {
        name: (arguments[name] / 16).ceil() + torch.tensor([0, 0, 1, 1]) for name in ("boxes1", "boxes2")
    }


CASE = Case(
    name="box_iou",
    reference=box_iou,
    typical=lambda step: {
        "boxes1": scattered(7 + 4 * step),
        "boxes2": scattered(9 + 3 * step),
        "fmt": "xyxy",
        "aligned": False,
        "metric": "giou",
    },
    large=lambda: pairs([300], [1100]),
    awkward={
        **{metric: partial(pairs, [19], [33], FORMATS[nth % 3], metric) for nth, metric in enumerate(METRICS)},
        "few": lambda: pairs([choice([1, 2, 9])], [choice([3, 7, 15, 16, 17, 33])]),
        "tall": lambda: pairs([choice([1024, 1025, 1300])], [choice([1, 2, 5])]),
        "wide": lambda: pairs([choice([1, 3])], [choice([1024, 1025, 1300])]),
        "batched": lambda: pairs([3, 70], [3, 18]),
        "many small images": lambda: pairs([n := choice([16, 90, 1025]), randint(1, 3)], [n, randint(1, 3)]),
        "broadcast batches": lambda: choice([pairs([2, 1, 5], [3, 6]), pairs([5], [2, 17])]),
        "aligned": lambda: pairs([choice([7, 16, 17, 1025, 1100])]),
        "aligned batches": lambda: pairs(choice([[3, 20], [2, 3, 1], [40, 3]])),
        "on a grid": on_a_grid,
    },
    empty={
        "no rows": ({"boxes1": torch.zeros(0, 4)}, [(0, 9)]),
        "no columns": ({"boxes2": torch.zeros(0, 4)}, [(7, 0)]),
        "zero batch": ({"boxes1": torch.zeros(0, 7, 4)}, [(0, 7, 9)]),
        "aligned": ({"boxes1": torch.zeros(0, 4), "boxes2": torch.zeros(0, 4), "aligned": True}, [(0,)]),
    },
    bad={
        "boxes1": [torch.zeros(7, 3), torch.zeros(7, 5), torch.zeros(4)],
        "boxes2": [torch.zeros(9, 5), torch.zeros(4), torch.zeros(())],
        "fmt": ["cxcywhr", "XYXY", None],
        "aligned": [True, 2, "yes"],
        "metric": ["probiou", "", 1],
    },
    features="boxes1",
    result_dtype=lambda arguments: torch.promote_types(arguments["boxes1"].dtype, arguments["boxes2"].dtype),
    differentiable=("boxes1", "boxes2"),
    may_be_integer=("boxes1", "boxes2"),
)
