import dataclasses
import math
import random
from functools import partial

import torch

from tests.contract.cases import nms
from tests.references.nms import batched_nms


def peer(boxes, scores, idxs, iou_threshold, score_threshold=None, max_output=None, metric="iou"):
    """torchvision's NMS on each class: its own batched_nms shifts coordinates and scrambles ties."""
    classes = [(idxs == label).nonzero()[:, 0] for label in idxs.unique()]
    kept = torch.cat(
        [rows[nms.peer(boxes[rows], scores[rows], iou_threshold, score_threshold, None, metric)] for rows in classes]
    )
    kept = kept.sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)][:max_output]


def labelled(make, *args, classes=3):
    arguments = make(*args)
    return arguments | {"idxs": torch.randint(classes, arguments["scores"].shape)}


def oddly_labelled(make):
    arguments = labelled(make, classes=random.choice([1, 2, 3, 40]))
    return arguments | {"idxs": (arguments["idxs"] - random.choice([0, 1])) * random.choice([1, 1, 2**40])}


CASE = dataclasses.replace(
    nms.CASE,
    name="batched_nms",
    reference=batched_nms,
    peer=peer,
    typical=partial(labelled, nms.CASE.typical),
    large=partial(labelled, nms.CASE.large, classes=12),
    awkward={name: partial(oddly_labelled, make) for name, make in nms.CASE.awkward.items()},
    empty=nms.CASE.empty
    | {"no boxes": ({"boxes": torch.zeros(0, 4), "scores": torch.zeros(0), "idxs": torch.zeros(0).long()}, [(0,)])},
    bad=nms.CASE.bad | {"idxs": [torch.zeros(40).long(), torch.full((41,), 0.5), torch.full((41,), math.nan)]},
)
