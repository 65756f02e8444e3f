"""Assignment, beside a version that holds every object against every point."""

from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw
from boxwood._decompositions.box_iou import box_iou

_TOP_K, _ALPHA, _BETA = 5, 0.5, 2.0


def cases(draw: Draw) -> list[Case]:
    points = torch.cartesian_prod(torch.arange(2.0, 56, 4), torch.arange(2.0, 44, 4)).float()
    boxes = torch.cat([points - 12 * draw.uniform(len(points), 2), points + 12 * draw.uniform(len(points), 2)], 1)
    labels = (4 * draw.uniform(1, 45)).long() - 1
    tensors = [draw.uniform(1, len(points), 3), boxes[None], points, draw.boxes(45)[None], labels]

    assign = partial(ops.assign_task_aligned, top_k=_TOP_K, alpha=_ALPHA, beta=_BETA)

    def case(name: str, nth: int) -> Case:
        return Case(
            f"assign_task_aligned {name}",
            lambda *tensors: assign(*tensors)[nth][0],
            lambda *tensors: _densely(*tensors)[nth],
            [],
            tensors,
        )

    return [case("matches", 0), case("targets", 1)]


def _densely(scores: Tensor, boxes: Tensor, points: Tensor, truth: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For one image."""
    dtype, truth, labels = torch.promote_types(scores.dtype, torch.float32), truth[0].double(), labels[0]
    inside = ((points > truth[:, None, :2]) & (points < truth[:, None, 2:])).all(2) & (labels[:, None] >= 0)
    overlaps = box_iou(truth, boxes[0].double(), "xyxy", False, "ciou").clamp(min=0).where(inside, -1)
    alignments = (scores[0].T[labels].double() ** _ALPHA * overlaps**_BETA).where(inside, -1)
    claims = inside & (alignments.argsort(dim=1, descending=True, stable=True).argsort(1) < _TOP_K)
    matches = overlaps.argmax(0).where(claims.sum(0) > 1, claims.byte().argmax(0)).where(claims.any(0), -1)
    kept = matches == torch.arange(len(truth))[:, None]
    overlaps, alignments = overlaps * kept, alignments * kept
    targets = (alignments / alignments.amax(1, True)).nan_to_num() * overlaps.amax(1, True)
    return matches, targets.sum(0).to(dtype)
