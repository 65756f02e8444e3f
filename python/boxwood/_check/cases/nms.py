"""The NMS family. Its references go one box at a time, and take finite boxes and scores."""

from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw, plain_case
from boxwood._decompositions.box_iou_rotated import box_iou_rotated
from boxwood._decompositions.precision import working_dtype


def cases(draw: Draw) -> list[Case]:
    crowd = [draw.boxes(100).repeat(13, 1) * (1 + draw.normal(1300, 4) / 100), draw.uniform(1300)]
    turned = [draw.rotated_boxes(15).repeat(6, 1) + draw.normal(90, 5) / 4, draw.uniform(90)]
    return [
        plain_case("nms", nms, [], crowd, iou_threshold=0.5),
        plain_case("batched_nms", batched_nms, [], [*crowd, torch.arange(1300) % 3], iou_threshold=0.5),
        plain_case("nms by ios", nms, [], crowd, iou_threshold=0.7, metric="ios"),
        plain_case("nms_rotated", nms, [], turned, iou_threshold=0.5),
        plain_case("nms_rotated not greedy", nms, [], turned, iou_threshold=0.7, greedy=False),
        Case(
            "multiclass_nms",
            partial(_our_multiclass_ids, iou_threshold=0.5, max_output=100),
            partial(multiclass_ids, iou_threshold=0.5, max_output=100),
            [],
            [draw.boxes(45).repeat(2, 3, 1) + draw.normal(2, 135, 4) / 8, draw.uniform(2, 135, 3)],
        ),
        Case("merge_boxes", lambda boxes, scores: ops.merge_boxes(boxes, scores, 0.5)[3], union_groups, [], crowd),
        Case(
            "soft_nms", lambda boxes, scores: ops.soft_nms(boxes, scores)[0], soft_picks, [], [t[:300] for t in crowd]
        ),
    ]


def _our_multiclass_ids(boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int) -> Tensor:
    indices, labels, _ = ops.multiclass_nms(boxes, scores, iou_threshold, max_output)
    return indices * scores.shape[2] + labels


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, metric: str = "iou", greedy: bool = True) -> Tensor:
    return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold, metric, greedy)


def _overlap(box: Tensor, others: Tensor, metric: str = "iou") -> Tensor:
    if len(box) == 5:
        return box_iou_rotated(box[None], others, False)[0]
    shared = (others[:, 2:].minimum(box[2:]) - others[:, :2].maximum(box[:2])).clamp(min=0).prod(1)
    area, areas = (box[2:] - box[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(1)
    return shared / (areas.minimum(area) if metric == "ios" else area + areas - shared)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, metric: str = "iou", greedy: bool = True
) -> Tensor:
    boxes = boxes.to(working_dtype(boxes))
    order = waiting = scores.argsort(descending=True, stable=True)
    is_kept = torch.ones_like(scores, dtype=torch.bool)
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        overlaps = _overlap(boxes[best], boxes[waiting], metric).double() > iou_threshold
        is_kept[waiting[overlaps & (idxs[waiting] == idxs[best])]] = False
        waiting = waiting[is_kept[waiting]] if greedy else waiting
    return order[is_kept[order]]


def multiclass_ids(boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int) -> Tensor:
    """`box * classes + class` of each image's detections, of which there must be `max_output`."""
    count, classes = scores.shape[1:]
    labels = torch.arange(classes).repeat(count)
    images = zip(boxes.repeat_interleave(classes, 1), scores.flatten(1), strict=True)
    return torch.stack([batched_nms(*image, labels, iou_threshold)[:max_output] for image in images])


def union_groups(boxes: Tensor, scores: Tensor) -> Tensor:
    """For each box, the first of those kept at a threshold of 0.5 that it overlaps."""
    boxes = boxes.to(working_dtype(boxes))
    # An inverted box overlaps nothing, not even itself.
    clashes = [(_overlap(boxes[kept], boxes) > 0.5).index_fill(0, kept, True) for kept in nms(boxes, scores, 0.5)]
    return torch.stack(clashes).int().argmax(0)


def soft_picks(boxes: Tensor, scores: Tensor) -> Tensor:
    """The indices of linear soft NMS, with its default settings."""
    dtype = working_dtype(boxes, scores)
    boxes, scores, picked = boxes.to(dtype), scores.to(dtype), []
    while scores.max() >= 1e-3:
        picked.append(scores.argmax())
        iou = _overlap(boxes[picked[-1]], boxes)
        scores = (scores * torch.where(iou >= 0.3, 1 - iou, 1)).index_fill(0, picked[-1], 0)
    return torch.stack(picked)
