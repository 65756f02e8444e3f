import math
from functools import partial
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.references.assign_task_aligned import assign_task_aligned, holds


def grid(side, strides=(8, 16)):
    axes = [torch.arange(stride / 2, side, stride) for stride in strides]
    return torch.cat([torch.cartesian_prod(axis, axis).flip(1) for axis in axes])


def scene(images, objects, points, classes=3, largest=40, metric="ciou", **options):
    """Objects of about the size of the predicted boxes, some of which are padding."""
    reach = float(points.max())

    def around(centres):
        near, far = largest / 2 * (0.2 + 0.8 * torch.rand(2, *centres.shape))
        if metric == "probiou":
            return torch.cat([centres + (far - near) / 2, near + far, 360 * torch.rand(*centres.shape[:2], 1)], 2)
        return torch.cat([centres - near, centres + far], 2)

    return {
        "scores": torch.rand(images, len(points), classes),
        "boxes": around(points.expand(images, -1, -1)),
        "points": points,
        "truth": around(reach * torch.rand(images, objects, 2)),
        "labels": torch.randint(-1, classes, (images, objects)),
        "metric": metric,
        **options,
    }


def tied():
    """Many objects and predictions are the same, and the rest overlap nothing."""
    arguments = scene(2, 12, grid(64), top_k=choice([1, 4]), final_k=choice([None, 2]), positive_only=choice([0, 1]))
    kinds = torch.tensor([[0.0, 0, 40, 40], [12, 12, 60, 52], [90, 90, 99, 99]])
    arguments["truth"], arguments["boxes"] = kinds[torch.randint(2, (2, 12))], kinds[torch.randint(3, (2, 80))]
    return arguments | {"scores": arguments["scores"].round()}


def with_regions(metric):
    arguments = scene(2, 15, grid(96), metric=metric)
    growth = torch.tensor([0, 0, 20, 9, 10] if metric == "probiou" else [-9, -3, 20, 0])
    return arguments | {"regions": arguments["truth"] + growth}


def listed():
    arguments = scene(3, 9, grid(64), top_k=choice([3, 40]))
    pairs = (holds(arguments["truth"], arguments["points"]) | (torch.rand(3, 9, 80) < choice([0, 0.6]))).nonzero()
    return arguments | {"pairs": pairs, "overlaps": 1.2 * torch.rand(len(pairs)) - 0.2}


def result_dtype(arguments):
    measured = [arguments[name] for name in ("scores", "boxes", "truth", "overlaps") if name in arguments]
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in measured) else torch.float32


CASE = Case(
    name="assign_task_aligned",
    reference=assign_task_aligned,
    result_dtype=result_dtype,
    typical=lambda step: scene(2 + step, 7 + 4 * step, grid(48 + 16 * step), 3 + 3 * step, top_k=5),
    large=lambda: scene(5, 90, grid(320)),
    awkward={
        "few": lambda: scene(1, randint(1, 3), 30 * torch.rand(choice([1, 2, 15, 17, 33]), 2)),
        "crowded": lambda: scene(2, 60, grid(64)),
        "scattered points": lambda: scene(2, 20, 200 * torch.rand(1100, 2) ** 3),
        "points in a line": lambda: scene(1, 40, 60 * torch.rand(99, 2) * choice(torch.eye(2))),
        "large objects": lambda: scene(1, 4, grid(272), largest=300, top_k=choice([10, 32, 33, 70])),
        "a second choice": lambda: scene(2, 8, grid(96), largest=90, top_k=50, final_k=choice([1, 3, 33])),
        "other powers": lambda: scene(2, 9, grid(64), alpha=choice([0, 1, 1.7]), beta=choice([0, 0.3, 2]), eps=0.01),
        "ties": tied,
        "listed pairs": listed,
        **{metric: partial(scene, 2, 15, grid(96), metric=metric) for metric in ("iou", "giou", "diou", "probiou")},
        **{f"regions, {metric}": partial(with_regions, metric) for metric in ("ciou", "probiou")},
    },
    empty={
        "no objects": ({"truth": torch.zeros(2, 0, 4), "labels": torch.zeros(2, 0).long()}, [(2, 45)] * 2),
        "no points": (
            {"scores": torch.zeros(2, 0, 3), "boxes": torch.zeros(2, 0, 4), "points": torch.zeros(0, 2)},
            [(2, 0)] * 2,
        ),
        "zero batch": (
            {
                name: torch.zeros(0, *shape)
                for name, shape in [("scores", (45, 3)), ("boxes", (45, 4)), ("truth", (7, 4))]
            }
            | {"labels": torch.zeros(0, 7).long()},
            [(0, 45)] * 2,
        ),
    },
    bad={
        "scores": [torch.zeros(2, 45), torch.zeros(2, 44, 3), torch.zeros(2, 45, 3).long()],
        "boxes": [torch.zeros(shape) for shape in [(45, 4), (2, 45, 5), (2, 44, 4), (1, 45, 4)]],
        "points": [torch.zeros(shape) for shape in [(2, 45), (44, 2), (2, 45, 2)]],
        "truth": [torch.zeros(shape) for shape in [(7, 4), (2, 7, 5), (1, 7, 4)]],
        "labels": [torch.zeros(shape).long() for shape in [(2, 6), (2, 7, 1), (14,)]],
        "regions": [torch.zeros(2, 6, 4), torch.zeros(2, 7, 5)],
        "pairs": [torch.zeros(1, 3).long()],
        "overlaps": [torch.zeros(1)],
        "top_k": [0, -1, 2.5, None],
        "final_k": [0, -1],
        **{name: [-1.0, math.nan, math.inf] for name in ("alpha", "beta", "eps")},
        "metric": ["ios", "CIoU", None],
        "positive_only": ["yes", None],
    },
    may_be_integer=("points", "truth"),
)
