import numpy as np
import torch

from tests.references import box_iou_rotated, nms


def nms_rotated(boxes, scores, iou_threshold, idxs=None, score_threshold=None, max_output=None):
    """The exact IoU, rounded to float32 unless the boxes are float64."""
    # An IoU is at most the ratio of the areas. Pairs that this keeps well under the threshold are not clipped.
    areas = boxes[:, 2].double() * boxes[:, 3].double()
    are_unlike = (areas > 0) & (areas < 0.9 * iou_threshold * areas[:, None]) & (iou_threshold > 0)
    rows, columns = (~(are_unlike | are_unlike.T)).triu(1).nonzero().T.numpy()
    exact = np.zeros((len(boxes), len(boxes)))
    exact[rows, columns] = exact[columns, rows] = box_iou_rotated.clipped(boxes[rows], boxes[columns], True).numpy()
    table = exact if boxes.dtype == torch.float64 else exact.astype(np.float32)

    def iou(box, others):
        return table[box[0].astype(int), others[:, 0].astype(int)]

    labels = torch.zeros(len(boxes)) if idxs is None else idxs
    return nms.batched_nms(
        torch.arange(len(boxes))[:, None], scores, labels, iou_threshold, score_threshold, max_output, iou
    )
