import math
import random
from functools import partial

import numpy as np
import torch
import torchvision

from benches import workloads
from tests.contract.case import Case
from tests.references.nms import nms

# The search for neighbours changes at a threshold of about 0.3.
THRESHOLDS = [0.0, -0.0, 0.01, 0.2, 0.29, 0.3, 1 / 3, 0.35, 0.5, 0.7, 0.95]


def peer(boxes, scores, iou_threshold, score_threshold=None, max_output=None, metric="iou"):
    rows = torch.arange(len(scores)) if score_threshold is None else (scores > score_threshold).nonzero()[:, 0]
    suppress = torchvision.ops.nms if metric == "iou" else nms_by_smaller
    return rows[suppress(boxes[rows], scores[rows], iou_threshold)][:max_output]


def nms_by_smaller(boxes, scores, threshold):
    """From torchvision's matrix of intersections."""
    order = scores.argsort(descending=True, stable=True)
    boxes = boxes[order]
    areas, shared = torchvision.ops.box_area(boxes), torchvision.ops.boxes._box_inter_union(boxes, boxes)[0]
    clashes = ((shared / areas.minimum(areas[:, None])).double() > threshold) & areas.isfinite()
    clashes, is_kept = clashes.triu(1).numpy(), np.ones(len(order), bool)
    for place in areas.isfinite().nonzero()[:, 0].tolist():
        is_kept &= ~(clashes[place] & is_kept[place])
    return order[is_kept]


def clustered(count, side=2000, smallest=10, largest=80):
    """About three boxes to an object."""
    objects = workloads.scattered_boxes(count // 3 + 1, side, side, smallest, largest)
    boxes = objects[torch.randint(len(objects), (count,))]
    return boxes + 0.15 * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2) * torch.randn(count, 4)


def mixed_with(others):
    boxes = torch.cat([clustered(700), others])
    return boxes[torch.randperm(len(boxes))]


def strips():
    flat = clustered(300) + torch.tensor([-600.0, 0, 600, 0])
    return mixed_with(torch.cat([flat, flat[:, [1, 0, 3, 2]]]))


def degenerate():
    boxes = clustered(300)
    odd = torch.tensor([math.nan, math.inf, -math.inf, 0, 3e38, -3e38, 1e-42])[torch.randint(7, (300, 4))]
    boxes = torch.where(torch.rand(300, 4) < 0.3, odd, boxes)
    return mixed_with(torch.cat([boxes, boxes[:50], boxes[:50, [2, 3, 0, 1]], boxes[:50, [0, 1, 0, 3]]]))


def lattice():
    """Whole coordinates, so that boxes touch and IoUs land exactly on thresholds."""
    corners = torch.randint(-20, 20, (900, 2))
    return torch.cat([corners, corners + torch.randint(1, 6, (900, 2))], 1).float()


SCENES = {
    "few": lambda: clustered(random.choice([1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65]), side=100),
    "about a hundred kept": lambda: clustered(random.randint(100, 400)),
    "many kept": lambda: clustered(1200),
    "crowded": lambda: clustered(1200, side=300),
    "all sizes": lambda: clustered(900, smallest=0.5, largest=2000),
    "huge": lambda: mixed_with(clustered(60, smallest=1000, largest=4000) * random.choice([1, 30, 1e15])),
    "outliers": lambda: mixed_with(clustered(30, side=100) + random.choice([-1e6, 1e5, 1e8])),
    "strips": strips,
    "one row": lambda: clustered(900, side=20_000) * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 0, 9]),
    "unit square": lambda: clustered(900) / 2000,
    "vanishing areas": lambda: clustered(600) * random.choice([1e-20, 1e-23]),
    "a few vanishing areas": lambda: mixed_with(clustered(40, side=60) * random.choice([1e-17, 1e-21, 1e-23])),
    "small among huge": lambda: mixed_with(clustered(900, side=20_000, smallest=2000, largest=4000)),
    "thin both ways": lambda: mixed_with(
        clustered(600) * torch.tensor(random.choice([[50, 0.02], [0.02, 50]])).repeat(2)
    ),
    "a pile": lambda: torch.tensor([0, 0, 100, 100]) + 8 * torch.randn(900, 4),
    "far from the origin": lambda: clustered(900) + random.choice([-3e7, 4e6]),
    "lattice": lattice,
    "degenerate": degenerate,
}


def awkward(scene, **options):
    boxes = scene()
    scores = torch.randn(len(boxes))
    return {
        "boxes": boxes,
        "scores": random.choice([scores, (4 * scores).round() / 4, scores.where(scores < 2, math.nan)]),
        "iou_threshold": random.choice(THRESHOLDS),
        "score_threshold": random.choice([None, None, -0.75]),
        "max_output": random.choice([None, None, None, 5, 150, 10_000]),
    } | options


def typical(step):
    count = 41 + 150 * step
    return {
        "boxes": clustered(count, side=200),
        "scores": torch.rand(count),
        "iou_threshold": 0.5,
        "score_threshold": 0.125,
        "max_output": 1000,
    }


CASE = Case(
    name="nms",
    reference=nms,
    peer=peer,
    typical=typical,
    large=lambda: dict(zip(["boxes", "scores", "iou_threshold"], workloads.nms("slide"), strict=True)),
    awkward={name: partial(awkward, scene) for name, scene in SCENES.items()}
    | {f"{name}, by ios": partial(awkward, SCENES[name], metric="ios") for name in ["all sizes", "degenerate"]},
    empty={
        "no boxes": ({"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}, [(0,)]),
        "no score passes": ({"score_threshold": 2.0}, [(0,)]),
        "no output wanted": ({"max_output": 0}, [(0,)]),
    },
    bad={
        "boxes": [torch.zeros(41, 3), torch.zeros(41, 5), torch.zeros(41)],
        "scores": [torch.zeros(40), torch.zeros(42), torch.zeros(0), torch.zeros(41, 2), torch.tensor(1.0)],
        "iou_threshold": [math.nan],
        "max_output": [-1],
        "metric": ["iof", "probiou", "IoU", None, 1],
    },
    may_be_integer=("boxes",),
    length_depends_on_data=True,
)
