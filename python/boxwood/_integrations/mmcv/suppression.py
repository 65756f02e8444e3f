"""mmcv's kinds of NMS."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations.boxes import in_degrees, just_below, widened, with_offset
from boxwood._integrations.replacing.row import Declined, Function

_NAIVE, _DECAYS = 0, {1: "linear", 2: "gaussian"}
_NMS_SETTINGS = {"iou_threshold", "offset", "score_threshold", "max_num"}


def _above(threshold: float) -> float:
    """mmcv rounds a threshold to float32, which decides the fate of a box whose IoU is just that."""
    return float(np.float32(threshold))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(with_offset(boxes, offset), scores, _above(iou_threshold))


def batched_nms(
    original: Function, boxes: Tensor, scores: Tensor, idxs: Tensor, nms_cfg: Any, class_agnostic: bool
) -> tuple[Tensor, Tensor]:
    """mmcv moves each label's boxes clear of the others' in their own dtype, and takes no coordinate to be negative."""
    if nms_cfg is None:
        raise Declined("it asks for no NMS")
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():  # Tools for that exporter look for mmcv's `NMSop`.
        raise Declined("it is being exported with dynamo=False")
    settings = {name: setting for name, setting in nms_cfg.items() if name != "split_thr"}
    is_agnostic, kind = settings.pop("class_agnostic", class_agnostic), settings.pop("type", "nms")
    if kind == "nms" and not is_agnostic and idxs.shape == scores.shape and settings.keys() <= _NMS_SETTINGS:
        keep = _nms_by_label(boxes, scores, idxs.to(boxes.device), **settings)
        kept_scores = scores[keep]
    elif isinstance(kind, str):
        # mmcv's soft NMS gives scores in the dtype of the boxes, and its loop over labels needs them in their own.
        moved = widened(boxes.to(torch.promote_types(boxes.dtype, scores.dtype)))
        places = 2 if boxes.shape[1] == 5 else 4
        moved = torch.cat([moved[:, :places] - moved[:, :places].min().clamp(max=0), moved[:, places:]], 1)
        detections, keep = original(moved, scores.to(moved.dtype), idxs, nms_cfg, class_agnostic)
        kept_scores = detections[:, -1].to(scores.dtype)
    else:
        raise Declined("it has its own kind of NMS")
    return torch.cat([boxes[keep], kept_scores[:, None]], 1), keep


def _nms_by_label(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> Tensor:
    limits = score_threshold if score_threshold > 0 else None, max_num if max_num > 0 else None
    return ops.batched_nms(with_offset(boxes, offset), scores, labels, _above(iou_threshold), *limits)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Returns the indices that were picked, and writes their boxes and scores to the first rows of `dets`."""
    corners = with_offset(boxes, offset)
    if method == _NAIVE:
        keep, lowered = _naive(corners, scores, iou_threshold, min_score)
    elif method in _DECAYS:
        keep, lowered = ops.soft_nms(corners, scores, iou_threshold, sigma, min_score, _DECAYS[method])
    else:
        raise refusal("method", "0 (naive), 1 (linear) or 2 (gaussian)", method)
    if len(scores) and not len(keep):
        # mmcv keeps the best box however low its score is.
        lowered, keep = scores.max(0, keepdim=True)
    dets[: len(keep), :4], dets[: len(keep), 4] = boxes[keep], lowered
    return keep


def _naive(boxes: Tensor, scores: Tensor, iou_threshold: float, min_score: float) -> tuple[Tensor, Tensor]:
    """A suppressed box gets a score of 0, with which it stays in the result if `min_score` allows."""
    kept = ops.nms(boxes, scores, just_below(iou_threshold))
    lowered, order = torch.zeros_like(scores).index_copy_(0, kept, scores[kept]).sort(descending=True, stable=True)
    passes = lowered >= min_score
    return order[passes], lowered[passes]


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """For each kept box, its index and then those of the boxes that it suppresses. All are in order of score."""
    boxes, scores = dets[:, :4], dets[:, 4]
    order = scores.argsort(descending=True, stable=True)
    if iou_threshold <= 0:
        return [order.tolist()] if len(order) else []
    _, _, keep, groups = ops.merge_boxes(boxes, scores, just_below(iou_threshold))
    members: list[list[int]] = [[] for _ in range(len(keep))]
    for index, group in zip(order.tolist(), groups[order].tolist(), strict=True):
        members[group].append(index)
    return members


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: int,
) -> Tensor:
    """mmcv ignores the labels too, which it also appends to `dets` as a sixth column."""
    return ops.nms_rotated(in_degrees(dets[:, :5]), scores, _above(iou_threshold))
