import math
from functools import partial
from random import choice, randint

import torch
from torchvision.ops import box_convert

from tests.contract.case import Case
from tests.contract.cases import batched_nms, nms
from tests.references.multiclass_nms import multiclass_nms


def head(images, count, classes, side=200, per_class=False):
    boxes = torch.stack([nms.clustered(count, side) for _ in range(images)])
    if per_class:
        boxes = boxes[:, :, None] + 3 * torch.randn(images, count, classes, 4)
    return {"boxes": boxes, "scores": torch.rand(images, count, classes)}


def awkward(count, classes, side=200, **options):
    arguments = head(randint(1, 3) if count * classes < 5000 else 1, count, classes, side, choice([False, False, True]))
    scores = arguments["scores"]
    scores = choice([scores, (4 * scores).round() / 4, scores.where(scores < 0.99, math.nan)])
    drawn = {
        "scores": choice([scores, scores.mT.contiguous().mT]),
        "iou_threshold": choice(nms.THRESHOLDS),
        "max_output": choice([1, 20, 300]),
        "score_threshold": choice([None, 0.25, 0.875]),
        "class_agnostic": choice([False, False, True]),
    }
    return arguments | drawn | options


def yolo_head():
    arguments = awkward(choice([17, 129, 300]), choice([3, 20]), fmt=choice(["xywh", "cxcywh"]), best_class=True)
    return arguments | {"boxes": box_convert(arguments["boxes"], "xyxy", arguments["fmt"])}


def long_shortlist(**options):
    """More candidates pass than are listed at first. When few survive, the list is made again."""
    return awkward(700, 27, choice([30, 2000]), score_threshold=None, class_agnostic=False, **options)


def tied_shortlist():
    """Too many equal scores for the list, so that it must part them by box and class."""
    arguments = long_shortlist(max_output=choice([20, 300]), iou_threshold=0.5)
    scores = arguments["scores"]
    scores.fill_(choice([0.0, 0.5, -math.inf, math.inf, math.nan]))
    scores[0, torch.randint(700, (9,)), torch.randint(27, (9,))] = 0.75
    return arguments


CASE = Case(
    name="multiclass_nms",
    reference=multiclass_nms,
    peer=partial(multiclass_nms, batched_nms=batched_nms.peer),
    typical=lambda step: (
        head(2 + step, 41 + 50 * step, 3 + 2 * step) | {"iou_threshold": 0.5, "max_output": 70, "score_threshold": 0.25}
    ),
    large=lambda: head(6, 3000, 20, 1000) | {"iou_threshold": 0.5, "max_output": 300, "score_threshold": 0.5},
    awkward={
        "few": lambda: awkward(choice([1, 2, 15, 17]), choice([1, 2, 17])),
        "one class": lambda: awkward(choice([255, 257, 600]), 1, 1000),
        "many classes": lambda: awkward(randint(5, 30), choice([80, 129, 300])),
        "long lines": lambda: choice([awkward(4100, 2, max_output=20), awkward(2, 4100, max_output=20)]),
        "best classes": lambda: awkward(choice([127, 129, 300]), choice([3, 131]), class_agnostic=True),
        "long shortlist": lambda: long_shortlist(max_output=choice([20, 300])),
        "tied shortlist": tied_shortlist,
        "more room than candidates": lambda: awkward(30, 4, max_output=1000),
        "sizes in place of corners, and best classes": yolo_head,
    },
    empty={
        "zero batch": ({"boxes": torch.zeros(0, 41, 4), "scores": torch.zeros(0, 41, 3)}, [(0, 70), (0, 70), (0,)]),
        "no boxes": ({"boxes": torch.zeros(2, 0, 4), "scores": torch.zeros(2, 0, 3)}, [(2, 70), (2, 70), (2,)]),
        "no classes": ({"scores": torch.zeros(2, 41, 0), "class_agnostic": True}, [(2, 70), (2, 70), (2,)]),
        "no output wanted": ({"max_output": 0}, [(2, 0), (2, 0), (2,)]),
    },
    bad={
        "boxes": [torch.zeros(shape) for shape in [(41, 4), (2, 41, 5), (2, 40, 4), (1, 41, 4), (2, 41, 2, 4)]],
        "scores": [torch.zeros(shape) for shape in [(2, 41), (2, 42, 3), (3, 41, 3)]],
        "iou_threshold": [math.nan],
        "score_threshold": [math.nan],
        "max_output": [2**24 + 1, -1, None, 2**40],
        "fmt": ["cxcywhr", "XYXY", None],
        "best_class": ["yes", None],
    },
    may_be_integer=("boxes",),
)
