"""From a YOLO head to each image's detections, for every task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import in_degrees

# Mostly the detections are found among this many times as many of the best candidates.
_FIRST_CANDIDATES = 8
# Ultralytics' ProbIoU of distant boxes rounds to 0 or less, where ours stays above 0.
_LEAST_PROBIOU = 1e-4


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

    def detect(self, head: Tensor) -> tuple[Tensor, Tensor]:
        """Rows of (box, score, label, the rest) from a `[N, 4 + classes + rest]` head, and where in it they were."""
        # Which candidates survive does not depend on worse ones.
        for most in (min(_FIRST_CANDIDATES * self.most_detections, self.most_candidates), self.most_candidates):
            places, labels = self._best(head, most)
            centres, scores = head[places, :4], head[places, 4 + labels]
            boxes = centres if self.is_rotated else _corners(centres)
            keep = self._survivors(boxes, head[places, -1:] if self.is_rotated else None, scores, labels)
            if len(keep) == self.most_detections or len(places) < most or most == self.most_candidates:
                break
        places = places[keep]
        return torch.cat(
            [boxes[keep], scores[keep, None], labels[keep, None], head[places, 4 + self.classes :]], 1
        ), places

    def _best(self, head: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """The box and the class of the `most` best candidates, in order. At an IoU of 1, none is suppressed."""
        candidates = len(head) * (1 if self.best_class_only else self.classes)
        room = min(most, candidates) if self.wanted_classes is None else candidates
        boxes, scores = head[None, :, :4], head[None, :, 4 : 4 + self.classes]
        places, labels, count = ops.multiclass_nms(boxes, scores, 1.0, room, self.score_threshold, self.best_class_only)
        places, labels = places[0, : int(count)], labels[0, : int(count)]
        if self.wanted_classes is None:
            return places, labels
        is_wanted = torch.isin(labels, self.wanted_classes)
        return places[is_wanted][:most], labels[is_wanted][:most]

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


def non_max_suppression(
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
) -> list[Tensor] | tuple[list[Tensor], list[Tensor]] | None:
    """There is no time limit. A model that needs no NMS gives rows of six numbers, which are left to Ultralytics."""
    heads = prediction[0] if isinstance(prediction, list | tuple) else prediction
    if end2end or heads.ndim != 3 or heads.shape[2] == 6 or heads.dtype != torch.float32:
        return None
    count = nc or heads.shape[1] - 4
    are_limits_usual = all(isinstance(limit, int) and limit > 0 for limit in (max_det, max_nms))
    if not (0 <= conf_thres <= 1 and 0 <= iou_thres <= 1 and are_limits_usual and 0 < count <= heads.shape[1] - 4):
        return None
    if rotated and iou_thres < _LEAST_PROBIOU:
        return None
    rule = _Rule(
        classes=count,
        wanted_classes=None if classes is None else torch.as_tensor(classes, device=heads.device),
        best_class_only=not multi_label,
        score_threshold=conf_thres,
        iou_threshold=iou_thres,
        most_candidates=max_nms,
        most_detections=max_det,
        class_gap=0 if agnostic else max_wh,
        is_rotated=rotated,
    )
    found = [rule.detect(head) for head in heads.mT]
    detections = [rows for rows, _ in found]
    return (
        (detections, [places if len(places) else heads.new_zeros(0, 1) for _, places in found])
        if return_idxs
        else detections
    )


def trials(generator: torch.Generator) -> Iterator[dict[str, Any]]:
    # Three classes and an angle, for boxes of 10 to 40 pixels that crowd each other.
    heads = torch.rand(2, 8, 40, generator=generator, dtype=torch.float32)
    heads[:, :4] = 10 + 30 * heads[:, :4]
    call = {"prediction": heads, "conf_thres": 0.6, "iou_thres": 0.4, "nc": 3, "return_idxs": True}
    for options in ({}, {"multi_label": True, "max_nms": 30}, {"agnostic": True, "classes": [0, 2]}, {"rotated": True}):
        yield call | options | {"prediction": heads.clone()}
