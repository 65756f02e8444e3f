import dataclasses
import random
from functools import partial

import torch

from tests.contract.cases import nms
from tests.references.nms_rotated import nms_rotated


def turned(make, *args, most=None):
    """Neighbours in size mostly have similar angles, so that they still overlap."""
    arguments = make(*args)
    boxes, scores = arguments["boxes"][:most], arguments["scores"][:most]
    sides = boxes[:, 2:] - boxes[:, :2]
    degrees = 40 * sides.sum(1, keepdim=True).abs().log() + 5 * torch.randn(len(boxes), 1)
    return arguments | {"boxes": torch.cat([boxes[:, :2] + sides / 2, sides, degrees], 1), "scores": scores}


def awkward(make, most=750, **options):
    """With enough boxes for the grid, and few enough for the reference."""
    arguments = turned(make, most=most)
    return arguments | options | {"idxs": random.choice([None, None, torch.randint(2, arguments["scores"].shape)])}


SCENES = ["few", "many kept", "all sizes", "huge", "strips", "vanishing areas", "degenerate"]

CASE = dataclasses.replace(
    nms.CASE,
    name="nms_rotated",
    reference=nms_rotated,
    peer=None,
    typical=partial(turned, nms.CASE.typical),
    large=lambda: turned(nms.CASE.large) | {"idxs": torch.arange(100_000) % 12},
    awkward={name: partial(awkward, nms.CASE.awkward[name]) for name in SCENES}
    | {
        "by ios": partial(awkward, nms.CASE.awkward["all sizes"], 300, metric="ios"),
        "by probiou": partial(awkward, nms.CASE.awkward["crowded"], 300, metric="probiou"),
        "not greedy": partial(awkward, nms.CASE.awkward["many kept"], 550, metric="probiou", greedy=False),
    },
    empty=nms.CASE.empty | {"no boxes": ({"boxes": torch.zeros(0, 5), "scores": torch.zeros(0)}, [(0,)])},
    bad=nms.CASE.bad
    | {
        "boxes": [torch.zeros(41, 4), torch.zeros(41, 6), torch.zeros(41)],
        "idxs": [torch.zeros(40).long()],
        "metric": ["iof", "giou", None],
        "greedy": ["no", None],
    },
)
