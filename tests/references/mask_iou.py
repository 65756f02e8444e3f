import numpy as np
import torch

from tests.references.masks_to_boxes import inside


def mask_iou(masks1, masks2, metric="iou", threshold=None):
    first, second = (inside(masks, threshold).numpy() for masks in (masks1, masks2))
    iou = np.zeros((len(first), len(second)))
    for row, mask in zip(iou, first, strict=True):
        shared = second[:, mask].sum(1)
        if metric == "iou":
            whole = (second | mask).sum((1, 2))
        else:
            whole = np.minimum(second.sum((1, 2)), mask.sum()) if metric == "ios" else mask.sum()
        np.divide(shared, whole, out=row, where=shared > 0)
    return torch.from_numpy(iou)
