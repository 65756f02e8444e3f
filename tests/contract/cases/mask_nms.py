import math
from functools import partial
from random import choice

import torch

from tests.contract.case import Case
from tests.contract.cases import masks_to_boxes as masks
from tests.contract.cases.nms import THRESHOLDS
from tests.references.mask_nms import mask_nms


def awkward(size):
    candidates = masks.arguments(size)
    count = len(candidates["masks"])
    scores, labels = torch.randn(count), torch.randint(-1, 2, (count,))
    return candidates | {
        "scores": choice([scores, (2 * scores).round(), scores.where(scores < 1, math.nan), (9 * scores).long()]),
        "iou_threshold": choice([*THRESHOLDS, -0.5, 1.0]),
        "idxs": choice([None, None, labels * 2**40, labels.float()]),
        "metric": choice(["iou", "ios"]),
    }


def typical(step):
    count = 19 + 30 * step
    labelled = {"scores": torch.rand(count), "idxs": torch.randint(2, (count,))}
    return {"masks": masks.typical(count, step), **labelled, "iou_threshold": 0.25, "metric": "iou"}


CASE = Case(
    name="mask_nms",
    reference=mask_nms,
    typical=typical,
    large=lambda: {"masks": masks.blobs(900, 60, 71), "scores": torch.rand(900), "iou_threshold": 0.6},
    awkward={name: partial(awkward, size) for name, size in masks.SIZES.items()},
    empty={
        "no masks": ({"masks": torch.zeros(0, 11, 13), "scores": torch.zeros(0), "idxs": None}, [(0,)]),
        "no pixels": ({"masks": torch.zeros(19, 0, 13)}, [(19,)]),
    },
    bad={
        "masks": masks.BAD_MASKS,
        "scores": [torch.zeros(18), torch.zeros(19, 1), torch.tensor(1.0)],
        "idxs": [torch.zeros(20).long(), torch.full((19,), 0.5), torch.full((19,), math.nan)],
        "iou_threshold": [math.nan, "high"],
        "metric": ["iof", "giou", None],
        "threshold": [math.nan, "high"],
    },
    may_be_integer=("masks",),
    length_depends_on_data=True,
)
