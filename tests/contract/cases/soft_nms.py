import math
import random
from functools import partial

import torch

from tests.contract.case import Case
from tests.contract.cases import nms
from tests.references.soft_nms import soft_nms


def awkward(scene):
    boxes = scene()
    scores = torch.rand(len(boxes))
    return {
        "boxes": boxes,
        "scores": random.choice([scores, (8 * scores).round() / 8, scores.where(scores < 0.98, math.nan)]),
        "iou_threshold": random.choice(nms.THRESHOLDS),
        "sigma": random.choice([0.05, 0.5, 3.0]),
        "score_threshold": random.choice([1e-3, 0.0, 0.25]),
        "method": random.choice(["linear", "gaussian"]),
        "idxs": random.choice([None, None, torch.randint(random.choice([2, 40]), scores.shape)]),
    }


def typical(step):
    boxes = nms.clustered(41 + 150 * step, side=200)
    return {"boxes": boxes, "scores": torch.rand(len(boxes)), "score_threshold": 0.125, "method": "gaussian"}


CASE = Case(
    name="soft_nms",
    reference=soft_nms,
    typical=typical,
    large=lambda: {"boxes": nms.clustered(20_000), "scores": torch.rand(20_000), "idxs": torch.arange(20_000) % 5},
    awkward={name: partial(awkward, scene) for name, scene in nms.SCENES.items()},
    empty={
        "no boxes": ({"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}, [(0,), (0,)]),
        "no score passes": ({"score_threshold": 2.0}, [(0,), (0,)]),
    },
    bad={
        "boxes": nms.CASE.bad["boxes"],
        "scores": [*nms.CASE.bad["scores"], torch.zeros(41).long()],
        "idxs": [torch.zeros(40).long(), torch.full((41,), 0.5)],
        "sigma": [0.0, -1.0, math.nan],
        "score_threshold": [math.nan, None],
        "method": ["naive", "", 1, None],
    },
    may_be_integer=("boxes",),
    has_cuda_kernel=False,
    length_depends_on_data=True,
)
