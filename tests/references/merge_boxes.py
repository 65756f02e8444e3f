import numpy as np
import torch

from tests.references.nms import METRICS


def merge_boxes(boxes, scores, iou_threshold, idxs=None, metric="iou", method="union"):
    """Overlaps are in the precision of NMS, and sums in float64."""
    table = (boxes if boxes.dtype == torch.float64 else boxes.float()).numpy()
    values, labels = scores.double().numpy(), np.zeros(len(boxes)) if idxs is None else idxs.double().numpy()
    keep, groups = [], np.zeros(len(table), np.int64)
    merged, sums = np.zeros((2, len(table), 4))
    totals, counts = np.zeros((2, len(table)))
    for index in np.lexsort((-values, ~np.isnan(values))):
        box, score = table[index].astype(np.float64), values[index]
        rivals = table[keep] if method == "union" else merged[: len(keep)].astype(table.dtype)
        overlaps = METRICS[metric](table[index], rivals).astype(np.float64)
        matches = ((overlaps > iou_threshold) & (labels[keep] == labels[index])).nonzero()[0]
        if not len(matches):
            group = len(keep)
            keep.append(index)
            with np.errstate(invalid="ignore"):
                merged[group], sums[group], totals[group], counts[group] = box, box * score, score, 1
        elif method == "union":
            group = matches[0]
            merged[group] = *np.minimum(merged[group, :2], box[:2]), *np.maximum(merged[group, 2:], box[2:])
        else:
            group = matches[overlaps[matches].argmax()]
            sums[group], totals[group], counts[group] = (
                sums[group] + box * score,
                totals[group] + score,
                counts[group] + 1,
            )
            merged[group] = sums[group] / totals[group] if score else merged[group]
        groups[index] = group
    floats = merged[: len(keep)], totals[: len(keep)] / counts[: len(keep)]
    return *map(torch.from_numpy, floats), torch.tensor(keep, dtype=torch.int64), torch.from_numpy(groups)
