"""From a YOLO head to each image's detections, for every task."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import in_degrees
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row
from boxwood._integrations.ultralytics.overlap import LEAST_AREA, are_large

# Mostly the detections are found among this many times as many of the best candidates.
_FIRST_CANDIDATES = 8
# Ultralytics' ProbIoU is ours only between these. It rounds to 0 for distant boxes, and is 0.9995 for equal ones.
_LEAST_PROBIOU, _LARGEST_PROBIOU = 1e-4, 0.99


@dataclass(frozen=True)
class _Rule:
    """What is the same for every image of a call."""

    classes: int
    wanted_classes: Tensor | None
    best_class_only: bool
    score_threshold: float
    iou_threshold: float
    most_candidates: int
    most_detections: int
    class_gap: float
    is_rotated: bool

    def detect(self, head: Tensor, best: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Rows of (box, score, label, the rest) from a `[N, 4 + classes + rest]` head, and where in it they were.

        `best` has the best score of each box, which is above the threshold for `count` of them and nowhere NaN.
        """
        few = _FIRST_CANDIDATES * self.most_detections
        # Which candidates survive does not depend on worse ones. A choice of classes leaves few anyway.
        for most in [few] * (self.wanted_classes is None and few < self.most_candidates) + [self.most_candidates]:
            places, labels, scores, are_all = self._candidates(head, best, count, most)
            rows = head[:, :4].index_select(0, places)
            boxes = rows if self.is_rotated else _corners(rows)
            keep = self._survivors(boxes, head[places, -1:] if self.is_rotated else None, scores, labels)
            if are_all or len(keep) == self.most_detections:
                break
        places = places[keep]
        rest = head[:, 4 + self.classes :].index_select(0, places)
        return torch.cat([boxes[keep], scores[keep, None], labels[keep, None], rest], 1), places

    def _candidates(self, head: Tensor, best: Tensor, count: int, most: int) -> tuple[Tensor, Tensor, Tensor, bool]:
        """The box, class and score of the best candidates, and whether those are all. Ties are in the head's order.

        They are at most `most`, and fewer only if there are no more, or if `most` is not the caller's own limit.
        """
        floor: Tensor | float = self.score_threshold
        is_cut = most < min(count, self.most_candidates)
        if is_cut:
            # Whatever scores more than the first box that is left out lies in the boxes before it.
            tops, places = best.topk(most + 1)
            floor, places = tops[-1], places.sort().values
        else:
            places = torch.nonzero_static(best > floor, size=count)[:, 0]
        table = head[:, 4 : 4 + self.classes].T
        if self.best_class_only:
            scores, labels = table.index_select(1, places).max(0)
            if is_cut or self.wanted_classes is not None:
                passes = scores > floor if self.wanted_classes is None else torch.isin(labels, self.wanted_classes)
                (chosen,) = passes.nonzero(as_tuple=True)
                places, labels, scores = places[chosen], labels[chosen], scores[chosen]
        else:
            if self.wanted_classes is not None:
                table = table.index_select(0, self.wanted_classes)
            table = table.index_select(1, places).T
            rows, labels = (table > floor).nonzero(as_tuple=True)
            places, scores = places[rows], table[rows, labels]
            labels = labels if self.wanted_classes is None else self.wanted_classes[labels]
        if len(scores) > most:
            chosen = _first_of_the_best(scores, most)
            return places[chosen], labels[chosen], scores[chosen], False
        return places, labels, scores, not is_cut

    def _survivors(self, boxes: Tensor, angles: Tensor | None, scores: Tensor, labels: Tensor) -> Tensor:
        # Ultralytics keeps classes apart by moving them, which rounds their coordinates. Comparing labels instead would
        # decide some close pairs otherwise.
        shifts = labels[:, None].float() * self.class_gap
        if angles is None:
            return ops.nms(boxes + shifts, scores, self.iou_threshold, max_output=self.most_detections)
        moved = in_degrees(torch.cat([boxes[:, :2] + shifts, boxes[:, 2:], angles], 1))
        return ops.nms_rotated(
            moved, scores, self.iou_threshold, max_output=self.most_detections, metric="probiou", greedy=False
        )


def _first_of_the_best(scores: Tensor, most: int) -> Tensor:
    """Where the `most` best scores are. Among equal ones, `topk` would take any."""
    if not scores.is_cpu:
        return scores.argsort(descending=True, stable=True)[:most]
    # On a CPU, sorting them all would take longer than NMS.
    (places,) = (scores >= scores.topk(most, sorted=False).values.min()).nonzero(as_tuple=True)
    return places if len(places) == most else places[scores[places].argsort(descending=True, stable=True)[:most]]


def _corners(boxes: Tensor) -> Tensor:
    halves = boxes[:, 2:] / 2
    return torch.cat([boxes[:, :2] - halves, boxes[:, :2] + halves], 1)


def _among(classes: Any, count: int, device: torch.device) -> Tensor:
    """In order and once each, whatever else the caller has listed."""
    everything = torch.arange(count, device="cpu")
    return everything[torch.isin(everything, torch.as_tensor(classes, device="cpu"))].to(device, non_blocking=True)


def _non_max_suppression(
    prediction: Any,
    conf_thres: float,
    iou_thres: float,
    classes: Any,
    agnostic: bool,
    multi_label: bool,
    max_det: int,
    nc: int,
    max_time_img: float,
    max_nms: int,
    max_wh: int,
    rotated: bool,
    end2end: bool,
    return_idxs: bool,
) -> list[Tensor] | tuple[list[Tensor], list[Tensor]]:
    """There is no time limit."""
    heads = prediction[0] if isinstance(prediction, list | tuple) else prediction
    if end2end or heads.shape[-1] == 6:
        raise Declined("the model needs no NMS")
    if heads.ndim != 3 or heads.dtype != torch.float32:
        raise Declined("the predictions are not a batch of float32")
    count = nc or heads.shape[1] - 4
    are_limits_usual = all(isinstance(limit, int) and limit > 0 for limit in (max_det, max_nms))
    least, largest = (_LEAST_PROBIOU, _LARGEST_PROBIOU) if rotated else (0, 1)
    if not (
        0 <= conf_thres <= 1 and least <= iou_thres <= largest and are_limits_usual and 0 < count <= heads.shape[1] - 4
    ):
        raise Declined("its settings are unusual")
    # Without torchvision, Ultralytics has its own NMS, which rounds the threshold and drops a box at an IoU of NaN.
    is_torchvisions = "torchvision" in sys.modules and not rotated
    # A box with a NaN among its scores is no candidate.
    best = heads[:, 4 : 4 + count].amax(1).nan_to_num_(-1, math.inf)
    counts = _count_candidates(heads, best > conf_thres, None if is_torchvisions else LEAST_AREA if rotated else 1e-30)
    rule = _Rule(
        classes=count,
        wanted_classes=None if classes is None else _among(classes, count, heads.device),
        best_class_only=not multi_label,
        score_threshold=conf_thres,
        iou_threshold=iou_thres if is_torchvisions else float(np.float32(iou_thres)),
        most_candidates=max_nms,
        most_detections=max_det,
        class_gap=0 if agnostic else max_wh,
        is_rotated=rotated,
    )
    detections = [torch.zeros(0, heads.shape[1] + 2 - count, device=heads.device)] * len(heads)
    places = [torch.zeros(0, 1, device=heads.device)] * len(heads)
    for image, candidates in enumerate(counts):
        if candidates and len((found := rule.detect(heads[image].T, best[image], candidates))[0]):
            detections[image], places[image] = found
    return (detections, places) if return_idxs else detections


def _count_candidates(heads: Tensor, passes: Tensor, least_area: float | None) -> list[int]:
    """Of each image, in one wait for a GPU. With a `least_area`, all must be finite and that large."""
    counts = passes.sum(1)
    if least_area is not None and not (counts.is_cpu and not counts.any()):
        are_usual = are_large(heads[:, 2:4].mT, least_area) & heads[:, :4].sum(1).isfinite()
        counts = torch.where((passes & ~are_usual).any(), -1, counts)
    numbers: list[int] = counts.tolist()
    if -1 in numbers:
        raise Declined("a box is tiny or not finite")
    return numbers


def _trial(generator: torch.Generator) -> Iterator[Call]:
    # Three classes and an angle, for boxes of 10 to 40 pixels that crowd each other.
    heads = trial.uniform(generator, 2, 8, 20)
    heads[:, :4] = 10 + 30 * heads[:, :4]
    call = {"conf_thres": 0.6, "iou_thres": 0.4, "nc": 3, "return_idxs": True, "max_time_img": math.inf}
    for options in ({}, {"multi_label": True, "max_nms": 15}, {"agnostic": True, "classes": [0, 2]}, {"rotated": True}):
        yield call | options | {"prediction": heads.clone()}


ROW = Row(
    "ultralytics.utils.nms:non_max_suppression",
    _non_max_suppression,
    _trial,
    bypasses=(
        *("xywh2xyxy", "batch_probiou", "TorchNMS.nms", "TorchNMS.fast_nms"),
        *("ultralytics.utils.ops:empty_like", "ultralytics.utils.metrics:_get_covariance_matrix"),
        *("torchvision.ops:nms", "torchvision::nms"),
    ),
    works_with=("autocast",),
)
