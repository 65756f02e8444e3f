"""multiclass_nms and soft_nms."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import (
    BOXWOOD,
    MMCV,
    TORCHVISION,
    Call,
    Cliff,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    mmcv_peer,
    scaling_row,
)
from ..shapes import random_boxes, random_size
from ..suppression import side_by_side

IOU, MOST = 0.5, 300
TRANSPOSED = "boxwood, transposed head"


def image_by_image(boxes: Tensor, scores: Tensor, threshold: float) -> list[Tensor]:
    """What a detector does with torchvision. Gives the kept scores of each image."""
    results = []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        rows, labels = (own_scores > threshold).nonzero(as_tuple=True)
        passed = own_scores[rows, labels]
        results.append(passed[torchvision.ops.batched_nms(own_boxes[rows], passed, labels, IOU)[:MOST]])
    return results


def detect(head: Tensor, threshold: float) -> Callable[[], Call]:
    return bound(boxwood.ops.multiclass_nms, head[..., :4], head[..., 4:], IOU, MOST, threshold)


def multiclass(threshold: float, images: int = 8) -> Contest:
    """On a GPU the CPU is the judge, as for `nms`."""
    head = workloads.detector_head(images)
    boxes, scores = head[..., :4].contiguous(), head[..., 4:].contiguous()

    def kept_scores(result: Any) -> list[list[float]]:
        if isinstance(result, tuple):
            parts = (part.cpu() for part in (scores, *result))
            result = [own[rows[:n], labels[:n]] for own, rows, labels, n in zip(*parts, strict=True)]
        return [own.tolist() for own in result]

    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.multiclass_nms, boxes, scores, IOU, MOST, threshold)),
        Contestant(TRANSPOSED, "ours", detect(head.mT.contiguous().mT, threshold)),
        Contestant(TORCHVISION, "peer", bound(image_by_image, boxes, scores, threshold)),
    ]
    return Contest(
        [head],
        contestants,
        lambda a, b: None if kept_scores(a) == kept_scores(b) else "other detections",
        lambda: detect(head.cpu(), threshold)()(),
    )


def multiclass_row(threshold: float, factor: float) -> Row:
    targets = [Target(TORCHVISION, factor, subject) for subject in (BOXWOOD, TRANSPOSED)]
    return Row(f"multiclass_nms score_threshold={threshold}", partial(multiclass, threshold), targets)


def best_classes() -> Contest:
    """YOLO's head as it lies, and its rule when predicting."""
    head = workloads.detector_head()
    head[..., :4] = torchvision.ops.box_convert(head[..., :4], "xyxy", "cxcywh")
    boxes, scores = head.mT.contiguous().mT.split([4, head.shape[2] - 4], 2)

    def by_torchvision() -> list[Tensor]:
        results = []
        for own_boxes, own_scores in zip(boxes, scores, strict=True):
            rows = (own_scores.amax(1) > 0.25).nonzero()[:, 0]
            corners = torchvision.ops.box_convert(own_boxes[rows], "cxcywh", "xyxy")
            results.append(rows[torchvision.ops.batched_nms(corners, *own_scores[rows].max(1), IOU)[:MOST]])
        return results

    def kept(result: Any) -> list[list[int]]:
        if isinstance(result, tuple):
            result = [rows[:n] for rows, _, n in zip(*result, strict=True)]
        return [rows.tolist() for rows in result]

    def ours(boxes: Tensor, scores: Tensor) -> Any:
        return boxwood.ops.multiclass_nms(boxes, scores, IOU, MOST, 0.25, fmt="cxcywh", best_class=True)

    return Contest(
        [head],
        [
            Contestant(BOXWOOD, "ours", bound(ours, boxes, scores)),
            Contestant(TORCHVISION, "peer", lambda: by_torchvision),
        ],
        lambda a, b: None if kept(a) == kept(b) else "other detections",
        lambda: ours(boxes.cpu(), scores.cpu()),
    )


def multiclass_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    head = workloads.detector_head(count=8_400 * multiple)
    return [head], detect(head, 0.001)


def soft(method: str) -> Contest:
    boxes, scores, _ = workloads.nms("proposals")

    def prepare_mmcv(ops: Any) -> Call:
        def call() -> tuple[Tensor, Tensor]:
            detections, indices = ops.soft_nms(boxes, scores, method=method)
            return indices, detections[:, 4]

        return call

    def difference(result: Any, expected: Any) -> str | None:
        is_same = torch.equal(result[0], expected[0]) and torch.allclose(result[1], expected[1], rtol=1e-5)
        return None if is_same else "other picks or scores"

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.soft_nms, boxes, scores, method=method))
    return Contest([boxes, scores], [ours, mmcv_peer(prepare_mmcv)], difference)


def soft_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    operands = side_by_side([workloads.nms("proposals")[:2] for _ in range(multiple)])
    return operands, bound(boxwood.ops.soft_nms, *operands)


def random_head() -> Pair:
    images, count, threshold = random_size(8), random_size(3_000), random.uniform(0.05, 0.9)
    head = torch.stack([random_boxes(count, 800, 600)] * images), torch.rand(images, count, random_size(80)) ** 30
    return partial(boxwood.ops.multiclass_nms, *head, IOU, MOST, threshold), partial(image_by_image, *head, threshold)


def tied_scores(above: int, by_class: bool, multiple: int) -> Cliff:
    """All scores are 0 but for a number that are `above`. `by_class` is how YOLO's head lies."""
    boxes = workloads.scattered_boxes(840 * multiple, 640, 640, 10, 200)[None]
    scores = torch.rand(1, 1203, boxes.shape[1]).mT if by_class else torch.rand(1, boxes.shape[1], 1203)
    tied = torch.zeros_like(scores)
    tied[0, torch.randint(boxes.shape[1], (above,)), torch.randint(1203, (above,))] = torch.rand(above)
    hard, ordinary = (partial(boxwood.ops.multiclass_nms, boxes, each, IOU, MOST) for each in (tied, scores))
    return Cliff(hard, ordinary, [boxes, scores], most=1.5)


def rising_scores(multiple: int) -> Cliff:
    boxes = workloads.scattered_boxes(840 * multiple, 640, 640, 10, 200)[None]
    scores = torch.rand(1, boxes.shape[1], 1203)
    rising = torch.linspace(0, 1, scores.numel()).view_as(scores)
    hard, ordinary = (partial(boxwood.ops.multiclass_nms, boxes, each, IOU, MOST) for each in (rising, scores))
    return Cliff(hard, ordinary, [boxes, scores], most=2)


ROWS = [
    multiclass_row(0.001, 20),
    multiclass_row(0.25, 3),
    Row("multiclass_nms best_class", best_classes, [Target(TORCHVISION, 1.5)]),
    scaling_row("multiclass_nms scaling boxes", multiclass_at_scale),
    *(
        Row(f"soft_nms {method} proposals", partial(soft, method), [Target(MMCV, 5)])
        for method in ("linear", "gaussian")
    ),
    scaling_row("soft_nms scaling proposals", soft_at_scale),
]
SWEEP = {"multiclass_nms": random_head}
PEER_PACKAGES = ["mmcv"]
CLIFFS = {"multiclass_nms, rising scores": rising_scores} | {
    f"multiclass_nms, {name}{', by class' * by_class}": partial(tied_scores, above, by_class)
    for name, above in {"all scores equal": 0, "all 0 but 50": 50}.items()
    for by_class in (False, True)
}
