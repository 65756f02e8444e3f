import numpy as np
import torch

from tests.references import box_iou_rotated, nms


def nms_rotated(boxes, scores, iou_threshold, idxs=None, score_threshold=None, max_output=None):
    """The exact IoU, rounded to float32 unless the boxes are float64."""

    def iou(box, others):
        exact = box_iou_rotated.clipped(torch.from_numpy(box[None]), torch.from_numpy(others))[0]
        return exact.numpy().astype(np.result_type(box))

    labels = torch.zeros(len(boxes)) if idxs is None else idxs
    return nms.batched_nms(boxes, scores, labels, iou_threshold, score_threshold, max_output, iou)
