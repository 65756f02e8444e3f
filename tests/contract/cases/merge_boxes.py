import math
import random
from functools import partial

import torch

from tests.contract.case import Case
from tests.contract.cases import nms
from tests.references.merge_boxes import merge_boxes


def awkward(scene):
    boxes = scene()
    scores = torch.rand(len(boxes))
    return {
        "boxes": boxes,
        "scores": random.choice([scores, (8 * scores).round() / 8]),
        "iou_threshold": random.choice(nms.THRESHOLDS),
        "idxs": random.choice([None, None, torch.randint(random.choice([2, 40]), scores.shape)]),
        "metric": random.choice(["iou", "ios"]),
        "method": random.choice(["union", "weighted"]),
    }


def typical(step):
    boxes = nms.clustered(41 + 150 * step, side=200)
    return {"boxes": boxes, "scores": torch.rand(len(boxes)), "iou_threshold": 0.5, "method": "weighted"}


CASE = Case(
    name="merge_boxes",
    reference=merge_boxes,
    typical=typical,
    large=lambda: typical(130) | {"idxs": torch.arange(41 + 150 * 130) % 5},
    awkward={name: partial(awkward, nms.SCENES[name]) for name in ["few", "crowded", "lattice", "degenerate"]},
    empty={"no boxes": ({"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}, [(0, 4), (0,), (0,), (0,)])},
    bad={
        "boxes": nms.CASE.bad["boxes"],
        "scores": [*nms.CASE.bad["scores"], *(torch.full((41,), value) for value in (-1.0, math.inf, math.nan))],
        "iou_threshold": [math.nan, -0.5],
        "idxs": [torch.zeros(40).long(), torch.full((41,), 0.5)],
        "metric": nms.CASE.bad["metric"],
        "method": ["mean", "", 1, None],
    },
    may_be_integer=("boxes",),
    has_cuda_kernel=False,
    length_depends_on_data=True,
)
