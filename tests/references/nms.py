import numpy as np
import torch


@np.errstate(all="ignore")
def intersection_and_areas(box, others):
    (left, top, right, bottom), (x1, y1, x2, y2) = box, others.T
    width = np.maximum(np.minimum(right, x2) - np.maximum(left, x1), 0)
    height = np.maximum(np.minimum(bottom, y2) - np.maximum(top, y1), 0)
    return width * height, (right - left) * (bottom - top), (x2 - x1) * (y2 - y1)


@np.errstate(all="ignore")
def iou(box, others):
    inter, area, areas = intersection_and_areas(box, others)
    return inter / (area + areas - inter)


@np.errstate(all="ignore")
def ios(box, others):
    inter, area, areas = intersection_and_areas(box, others)
    return np.where((inter > 0) & np.isfinite(area) & np.isfinite(areas), inter / np.minimum(area, areas), 0)


METRICS = {"iou": iou, "ios": ios}


def nms(boxes, scores, iou_threshold, score_threshold=None, max_output=None, metric="iou"):
    return batched_nms(boxes, scores, torch.zeros(len(boxes)), iou_threshold, score_threshold, max_output, metric)


def batched_nms(boxes, scores, idxs, iou_threshold, score_threshold=None, max_output=None, metric="iou"):
    return suppress(boxes, scores, idxs, iou_threshold, score_threshold, max_output, METRICS[metric])


def suppress(boxes, scores, idxs, iou_threshold, score_threshold, max_output, iou, greedy=True):
    """The precision of the IoU is part of the definition, so it follows the boxes."""
    boxes = (boxes if boxes.dtype == torch.float64 else boxes.float()).numpy()
    scores, labels = scores.double().numpy(), (idxs.double() if idxs.is_floating_point() else idxs).numpy()
    waiting = np.lexsort((-scores, ~np.isnan(scores)))
    if score_threshold is not None:
        waiting = waiting[scores[waiting] > score_threshold]
    kept, is_dropped = [], np.zeros(len(scores), bool)
    while len(waiting) and len(kept) != max_output:
        best, waiting = waiting[0], waiting[1:]
        if not is_dropped[best]:
            kept.append(best)
        overlapping = iou(boxes[best], boxes[waiting]).astype(np.float64) > iou_threshold
        is_dropped[waiting] |= overlapping & (labels[waiting] == labels[best])
        if greedy:
            waiting = waiting[~is_dropped[waiting]]
    return torch.tensor(kept, dtype=torch.int64)
