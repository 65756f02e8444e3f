import numpy as np
import torch

from tests.references import box_iou_rotated, nms


def ios_from_iou(iou, first, second):
    own, other = first[..., 2] * first[..., 3], second[..., 2] * second[..., 3]
    return torch.where(iou > 0, iou / (1 + iou) * (own + other) / own.minimum(other), 0)


def by_clipping(boxes, iou_threshold, metric):
    # An IoU is at most the ratio of the areas. Pairs that this keeps well under the threshold are not clipped.
    areas = boxes[:, 2].double() * boxes[:, 3].double()
    are_unlike = (areas > 0) & (areas < 0.9 * iou_threshold * areas[:, None]) & (iou_threshold > 0 and metric == "iou")
    rows, columns = (~(are_unlike | are_unlike.T)).triu(1).nonzero().T.numpy()
    values = box_iou_rotated.clipped(boxes[rows], boxes[columns], True)
    if metric == "ios":
        values = ios_from_iou(values, boxes[rows].double(), boxes[columns].double())
    exact = np.zeros((len(boxes), len(boxes)))
    exact[rows, columns] = exact[columns, rows] = values.numpy()
    return exact


def probiou(first, second):
    """From the covariance matrices. The boxes broadcast."""

    def covariance(boxes):
        along, across, angle = boxes[..., 2] ** 2 / 12, boxes[..., 3] ** 2 / 12, -boxes[..., 4].remainder(360).deg2rad()
        cos, sin = angle.cos(), angle.sin()
        return along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin

    first, second = first.double(), second.double()
    xx, yy, xy = ((own + other) / 2 for own, other in zip(covariance(first), covariance(second), strict=True))
    x, y, determinant = first[..., 0] - second[..., 0], first[..., 1] - second[..., 1], xx * yy - xy**2
    separation = (yy * x**2 - 2 * xy * x * y + xx * y**2) / determinant / 8
    roots = first[..., 2] * first[..., 3] / 12 * second[..., 2] * second[..., 3] / 12
    likeness = (torch.exp(-separation) * (roots / determinant).sqrt()).clamp(max=1)
    own, other = (boxes.isfinite().all(-1) & (boxes[..., 2:4] > 0).all(-1) for boxes in (first, second))
    return torch.where(own & other & (separation < 80), likeness / (1 + (1 - likeness).sqrt()), 0)


def nms_rotated(
    boxes, scores, iou_threshold, idxs=None, score_threshold=None, max_output=None, metric="iou", greedy=True
):
    """The exact overlap, rounded to float32 unless the boxes are float64."""
    exact = probiou(boxes[:, None], boxes).numpy() if metric == "probiou" else by_clipping(boxes, iou_threshold, metric)
    table = exact if boxes.dtype == torch.float64 else exact.astype(np.float32)

    def overlap(box, others):
        return table[box[0].astype(int), others[:, 0].astype(int)]

    rows, labels = torch.arange(len(boxes))[:, None], torch.zeros(len(boxes)) if idxs is None else idxs
    return nms.suppress(rows, scores, labels, iou_threshold, score_threshold, max_output, overlap, greedy)
