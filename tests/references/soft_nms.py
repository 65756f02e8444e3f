import numpy as np
import torch

from tests.references.nms import iou


@np.errstate(all="ignore")
def soft_nms(boxes, scores, iou_threshold=0.3, sigma=0.5, score_threshold=1e-3, method="linear", idxs=None):
    """Rounding decides the order of picks, so it is part of the definition."""
    dtype = torch.float64 if torch.float64 in (boxes.dtype, scores.dtype) else torch.float32
    boxes, scores = boxes.to(dtype).numpy(), scores.to(dtype).numpy().copy()
    real, labels = scores.dtype.type, np.zeros(len(scores)) if idxs is None else idxs.double().numpy()
    waiting, picked = np.arange(len(scores)), []
    while len(waiting := waiting[~(scores[waiting] < real(score_threshold))]):
        best = waiting[scores[waiting].argmax()]
        picked.append(best)
        waiting = waiting[waiting != best]
        overlap = iou(boxes[best], boxes[waiting])
        overlap = np.where((overlap > 0) & (labels[waiting] == labels[best]), overlap, 0)
        if method == "linear":
            scores[waiting] *= np.where(overlap >= real(iou_threshold), 1 - overlap, 1)
        else:
            scores[waiting] *= np.exp((-overlap * overlap / real(sigma)).astype(np.float64)).astype(real)
    return torch.tensor(picked, dtype=torch.int64), torch.from_numpy(scores[picked]).double()
