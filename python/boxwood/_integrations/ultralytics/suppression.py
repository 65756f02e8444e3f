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
# With more boxes above the threshold, reading the whole head again is faster than gathering their scores.
_MANY_BOXES = 200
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

        `best` has the best score of each box, which is above the threshold for `count` of them.
        """
        few, limit = _FIRST_CANDIDATES * self.most_detections, self.most_candidates
        # Which candidates survive does not depend on worse ones.
        for most in (few, limit) if few < limit else (limit,):
            places, labels, scores, is_cut = self._candidates(head, best, count, most)
            rows = head[:, :4][places]
            boxes = rows if self.is_rotated else _corners(rows)
            keep = self._survivors(boxes, head[:, -1:][places] if self.is_rotated else None, scores, labels)
            if not is_cut or len(keep) == self.most_detections:
                break
        parts = [torch.column_stack([boxes, scores, labels])[keep]]
        places = places[keep]
        if head.shape[1] > 4 + self.classes:
            parts.append(head[:, 4 + self.classes :][places])
        return torch.cat(parts, 1), places

    def _candidates(self, head: Tensor, best: Tensor, count: int, most: int) -> tuple[Tensor, Tensor, Tensor, bool]:
        """The box, class and score of the `most` best candidates, and whether there may be more.

        Equal scores are in the order of the head.
        """
        table, wanted, threshold = head[:, 4 : 4 + self.classes], self.wanted_classes, self.score_threshold
        # A box with a NaN among its scores is no candidate, where our operator would pass over only that score.
        if head.is_cpu and wanted is None and count > _MANY_BOXES and not best.sum().isnan():
            # At an IoU of 1 this suppresses nothing, and only ranks. On a GPU it would compare every pair.
            room = min(most, count if self.best_class_only else count * self.classes)
            places, labels, found = ops.multiclass_nms(
                head[None, :, :4], table[None], 1.0, room, threshold, self.best_class_only
            )
            places, labels = places[0, : int(found)], labels[0, : int(found)]
            return places, labels, table[places, labels], len(places) == most
        places = torch.nonzero_static(best > threshold, size=count)[:, 0]
        if self.best_class_only:
            scores, labels = table[places].max(1)
            if wanted is not None:
                (chosen,) = torch.isin(labels, wanted).nonzero(as_tuple=True)
                places, labels, scores = places[chosen], labels[chosen], scores[chosen]
        else:
            table = (table if wanted is None else table[:, wanted])[places]
            rows, columns = (table > threshold).nonzero(as_tuple=True)
            places, labels, scores = places[rows], columns if wanted is None else wanted[columns], table[rows, columns]
        if len(scores) <= most:
            return places, labels, scores, False
        chosen = scores.argsort(descending=True, stable=True)[:most]  # Among equal scores, `topk` would take any.
        return places[chosen], labels[chosen], scores[chosen], True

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
    best = heads[:, 4 : 4 + count].amax(1)
    counts = _count_candidates(heads, best > conf_thres, None if is_torchvisions else LEAST_AREA if rotated else 1e-30)
    detections = [torch.zeros(0, heads.shape[1] + 2 - count, device=heads.device)] * len(heads)
    places = [torch.zeros(0, 1, device=heads.device)] * len(heads)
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
    for image, candidates in enumerate(counts):
        if candidates and len((found := rule.detect(heads[image].T, best[image], candidates))[0]):
            detections[image], places[image] = found
    return (detections, places) if return_idxs else detections


def _count_candidates(heads: Tensor, passes: Tensor, least_area: float | None) -> list[int]:
    """Of each image, in one wait for a GPU. With a `least_area`, all must be finite and that large."""
    if passes.is_cpu and not passes.view(torch.uint8).max():
        return []
    counts = passes.sum(1)
    if least_area is not None:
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
