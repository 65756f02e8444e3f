from functools import partial
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.references.box_iou_rotated import box_iou_rotated

OTHER_METRICS = ["ios", "iof", "probiou"]


def scattered(*shape, side=100, largest=60):
    return torch.cat(
        [side * torch.rand(*shape, 2), 2 + largest * torch.rand(*shape, 2), 720 * torch.rand(*shape, 1) - 360], -1
    )


def pairs(first, second=None, **options):
    """Aligned unless `second` is given."""
    boxes1, boxes2 = scattered(*first, **options), scattered(*second or first, **options)
    return {"boxes1": boxes1, "boxes2": boxes2, "aligned": second is None}


def measured(metric, first, second=None):
    return pairs(first, second, side=150 if second else 40) | {"metric": metric}


def upright():
    """Edges are even in one set and odd in the other, in any dtype. Where they coincide, there is no derivative."""
    arguments = pairs([30], [21])
    for odd, boxes in enumerate([arguments["boxes1"], arguments["boxes2"]]):
        boxes[:, :4] = 4 * (boxes[:, :4] / 4).ceil() + torch.tensor([odd, odd, 0, 0])
        boxes[:, 4] = 90 * torch.randint(-4, 5, (len(boxes),))
    return arguments


CASE = Case(
    name="box_iou_rotated",
    reference=box_iou_rotated,
    typical=lambda step: pairs([7 + 4 * step], [9 + 3 * step], side=40),
    large=lambda: pairs([700], [500], side=400),
    awkward={
        "few": lambda: pairs([choice([1, 2, 9])], [choice([1, 7, 8, 9, 15, 16, 17, 33])], side=20),
        "many rows": lambda: pairs([choice([2049, 2300])], [randint(8, 10)], side=300),
        "many columns": lambda: pairs([randint(8, 10)], [choice([2048, 2049, 2300])], side=300),
        "sparse": lambda: pairs([70], [90], side=700),
        "batched": lambda: pairs([3, 11], [3, 18]),
        "many small images": lambda: pairs([n := choice([1, 90, 300]), randint(1, 3)], [n, randint(1, 3)], side=30),
        "many lone boxes": lambda: pairs([300, 1], choice([[300, 1], None]), side=30),
        "broadcast batches": lambda: choice([pairs([2, 1, 5], [3, 6], side=30), pairs([5], [2, 17], side=30)]),
        "aligned": lambda: pairs([choice([1, 7, 8, 9, 513, 1100])], side=20),
        "aligned batches": lambda: pairs(choice([[3, 20], [2, 3, 1]]), side=20),
        "upright": upright,
        **{metric: partial(measured, metric, [19], [33]) for metric in OTHER_METRICS},
        **{f"{metric}, aligned": partial(measured, metric, [2, 45]) for metric in OTHER_METRICS},
    },
    empty={
        "no rows": ({"boxes1": torch.zeros(0, 5)}, [(0, 9)]),
        "no columns": ({"boxes2": torch.zeros(0, 5)}, [(7, 0)]),
        "zero batch": ({"boxes1": torch.zeros(0, 7, 5)}, [(0, 7, 9)]),
        "aligned": ({"boxes1": torch.zeros(0, 5), "boxes2": torch.zeros(0, 5), "aligned": True}, [(0,)]),
    },
    bad={
        "boxes1": [torch.zeros(7, 4), torch.zeros(7, 6), torch.zeros(5)],
        "boxes2": [torch.zeros(9, 4), torch.zeros(5), torch.zeros(())],
        "aligned": [True, 2, "yes"],
        "metric": ["giou", "IoU", None],
    },
    features="boxes1",
    result_dtype=lambda arguments: torch.promote_types(arguments["boxes1"].dtype, arguments["boxes2"].dtype),
    differentiable=("boxes1", "boxes2"),
    may_be_integer=("boxes1", "boxes2"),
)
