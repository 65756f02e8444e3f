import torch

from tests.references import nms
from tests.references.mask_iou import mask_iou


def mask_nms(masks, scores, iou_threshold, idxs=None, metric="iou", threshold=None):
    """By the overlap as `mask_iou` returns it, in float32."""
    table = mask_iou(masks, masks, metric, threshold).float().numpy()

    def iou(row, others):
        return table[row[0].astype(int), others[:, 0].astype(int)]

    labels = torch.zeros(len(masks)) if idxs is None else idxs
    return nms.suppress(torch.arange(len(masks))[:, None], scores, labels, iou_threshold, None, None, iou)
