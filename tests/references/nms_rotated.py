import numpy as np
import torch

from tests.references import box_iou_rotated, nms


def nms_rotated(boxes, scores, iou_threshold, idxs=None, score_threshold=None, max_output=None):
    """The exact IoU, rounded to float32 unless the boxes are float64."""

    rows, columns = torch.triu_indices(len(boxes), len(boxes), 1).numpy()
    exact = np.zeros((len(boxes), len(boxes)))
    exact[rows, columns] = exact[columns, rows] = box_iou_rotated.clipped(boxes[rows], boxes[columns], True).numpy()
    table = exact if boxes.dtype == torch.float64 else exact.astype(np.float32)

    def iou(box, others):
        return table[box[0].astype(int), others[:, 0].astype(int)]

    labels = torch.zeros(len(boxes)) if idxs is None else idxs
    return nms.batched_nms(
        torch.arange(len(boxes))[:, None], scores, labels, iou_threshold, score_threshold, max_output, iou
    )
