"""The assigners of YOLO's losses, on `assign_task_aligned`."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import in_degrees
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row
from boxwood._integrations.ultralytics import pairs

_MODULE = "ultralytics.utils.tal"
_UPRIGHT, _ROTATED, _POSE, _MASKS = (f"{kind}TaskAlignedAssigner" for kind in ("", "Rotated", "Pose", "Seg"))


def _forward(
    self: Any,
    pd_scores: Tensor,
    pd_bboxes: Tensor,
    anc_points: Tensor,
    gt_labels: Tensor,
    gt_bboxes: Tensor,
    mask_gt: Tensor,
    **extra: Tensor,
) -> tuple[Tensor, ...]:
    kind = type(self).__name__
    if type(self).__module__ != _MODULE or kind not in (_UPRIGHT, _ROTATED, _POSE, _MASKS):
        raise Declined("its class is not one that boxwood knows")
    if pd_bboxes.dtype != gt_bboxes.dtype or gt_bboxes.element_size() < 4 or (extra and kind in (_UPRIGHT, _ROTATED)):
        raise Declined("its arguments are not those of Ultralytics' losses")
    # A negative class counts from the end, as an index does.
    classes, is_real = gt_labels[..., 0].long(), mask_gt[..., 0].bool()
    labels = classes.where(classes >= 0, classes + pd_scores.shape[2]).where(is_real, -1)
    # The power of a half score is rounded so coarsely that it decides the ranking.
    scores, alpha = (pd_scores.pow(self.alpha), 1) if pd_scores.element_size() < 4 else (pd_scores, self.alpha)

    boxes, truth = pd_bboxes, gt_bboxes
    how: dict[str, Any]
    if kind == _ROTATED:
        # Ultralytics squares the sides, and YOLO26 may predict negative ones.
        boxes, truth = in_degrees(boxes), in_degrees(truth)
        boxes[..., 2:4].abs_()
        how = {"metric": "probiou", "regions": _rotated_regions(gt_bboxes, self.stride_val)}
    elif kind == _UPRIGHT:
        how = {"regions": _regions(gt_bboxes, self.stride_val)}
    else:
        listed = pairs.listed(self, kind == _POSE, _regions(gt_bboxes, self.stride_val), gt_bboxes, is_real, anc_points)
        if kind == _POSE:
            overlaps = self.pair_overlaps(listed.indices, gt_bboxes, pd_bboxes, **extra)
        else:
            overlaps = pairs.with_masks(self, listed, pd_scores, pd_bboxes, classes, gt_bboxes, **extra)
        how = {"pairs": torch.stack(listed.indices, 1), "overlaps": overlaps.to(boxes.dtype)}
    # Among points with an alignment of 0, Ultralytics picks from the whole image and then drops those outside the box.
    how |= {"final_k": None if self.topk2 == self.topk else self.topk2, "eps": self.eps, "positive_only": True}
    matches, targets = ops.assign_task_aligned(
        scores, boxes, anc_points, truth, labels, self.topk, alpha, self.beta, **how
    )

    objects = matches.clamp(min=0)
    target_labels = classes.gather(1, objects).clamp_(min=0)
    target_bboxes = gt_bboxes.gather(1, objects[..., None].expand(-1, -1, gt_bboxes.shape[2]))
    # NaN reaches every class.
    target_scores = targets.new_empty(*targets.shape, self.num_classes).copy_(targets[:, :1, None] * 0)
    target_scores.scatter_(2, target_labels[..., None], targets[..., None])
    return target_labels, target_bboxes, target_scores, matches >= 0, objects


def _regions(truth: Tensor, least_side: float) -> Tensor:
    """By way of the centre and the sides, whose rounding decides for a point on an edge."""
    near, far = truth[..., :2], truth[..., 2:]
    centres, halves = (near + far) / 2, (far - near).clamp_(min=least_side) / 2
    return torch.cat([centres - halves, centres + halves], 2)


def _rotated_regions(truth: Tensor, least_side: float) -> Tensor:
    """From Ultralytics' rounded corners. Those are upright at a quarter turn, which no float of radians is exactly."""
    widened = torch.cat([truth[..., :2], truth[..., 2:4].clamp(min=least_side), truth[..., 4:]], 2)
    corner, above, _, before = import_module(_MODULE).xywhr2xyxyxyxy(widened).double().unbind(2)
    (x, y), height = (corner - before).unbind(2), torch.hypot(*(corner - above).unbind(2))
    return in_degrees(torch.stack([*((above + before) / 2).unbind(2), torch.hypot(x, y), height, y.atan2(x)], 2))


def _trial(generator: torch.Generator) -> Iterator[Call]:
    """Every prediction overlaps every object, so that no alignments tie at 0."""
    uniform = partial(trial.uniform, generator)
    library, axis = import_module(_MODULE), torch.arange(2, 50, 4, dtype=torch.float32)
    for name in filter(vars(library).__contains__, (_UPRIGHT, _ROTATED, _POSE, _MASKS)):
        boxes, truth = trial.boxes(generator, 288).view(2, 144, 4), trial.boxes(generator, 6).view(2, 3, 4)
        boxes[..., :2], boxes[..., 2:] = boxes[..., :2] / 4, boxes[..., 2:] / 4 + 16
        if name == _ROTATED:
            boxes, truth = (12 * uniform(2, count, 5) + 5 for count in (144, 3))
        extra, settings = {}, {"sigmas": 0.5 + uniform(2)} if name == _POSE else {}
        assigner = getattr(library, name)(topk=2, num_classes=2, alpha=0.5, beta=2, stride=[4, 8], **settings)
        assigner.bs, assigner.n_max_boxes, assigner.topk2 = 2, 3, 1 if name in (_POSE, _ROTATED) else 2
        if name == _POSE:
            assigner.anc_strides = 4 + 4 * (uniform(144) < 0.5).float()
            extra = {"pd_kpts": 9 * uniform(2, 144, 2, 2), "gt_kpts": 9 * uniform(2, 3, 2, 3)}
        if name == _MASKS:
            extra = {"pd_coef": uniform(2, 144, 3) - 0.5, "mask_scale": uniform(2, 1) / 9 + 0.3}
            extra |= {"proto": uniform(2, 3, 7, 8), "gt_masks": uniform(2, 3, 7, 8) < 0.5}
        yield {
            "self": assigner,
            "pd_scores": uniform(2, 144, 2),
            "pd_bboxes": boxes,
            "anc_points": torch.cartesian_prod(axis, axis).flip(1),
            "gt_labels": (2 * uniform(2, 3, 1)).floor(),
            "gt_bboxes": truth,
            "mask_gt": torch.tensor([[1, 1, 1], [1, 1, 0]], dtype=torch.float32)[..., None],
            "extra": extra,
        }


_METHODS = (
    "get_pos_mask",
    "get_box_metrics",
    "pair_overlaps",
    "iou_calculation",
    "select_candidates_in_gts",
    "select_topk_candidates",
    "select_highest_overlaps",
    "get_targets",
)
_FUNCTIONS = ("bbox_iou", "probiou", "crop_mask", "autocast", "xyxy2xywh", "xywh2xyxy")
ROW = Row(
    f"{_MODULE}:{_UPRIGHT}._forward",
    _forward,
    _trial,
    (
        *(f"self.{name}" for name in _METHODS),
        *_FUNCTIONS,
        "ultralytics.utils.metrics:_get_covariance_matrix",
        "ultralytics.utils.ops:empty_like",
    ),
    works_with=("autocast", "gradients"),
)
