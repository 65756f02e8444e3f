"""`masks_to_boxes`, `mask_iou` and `mask_nms` of runs. Their results are arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood import _arguments
from boxwood._errors import InputError
from boxwood._rle import RleMasks, inputs


def masks_to_boxes(masks: RleMasks) -> NDArray[np.float32]:
    return np.frombuffer(masks._runs.boxes(), np.float32).reshape(-1, 4)


def _as_runs(name: str, masks: Any, threshold: float | None) -> RleMasks:
    try:
        return masks if isinstance(masks, RleMasks) else RleMasks.from_dense(masks, threshold)
    except InputError as error:
        raise InputError(str(error).replace("masks", name, 1)) from None


def mask_iou(masks1: Any, masks2: Any, metric: str, threshold: float | None) -> NDArray[np.float32]:
    """One of the two may be dense."""
    metric, threshold = _arguments.mask_iou(metric, threshold)
    first, second = _as_runs("masks1", masks1, threshold), _as_runs("masks2", masks2, threshold)
    return np.frombuffer(first._runs.iou(second._runs, metric), np.float32).reshape(len(first), len(second))


def mask_nms(masks: RleMasks, scores: Any, iou_threshold: float, idxs: Any, metric: str) -> NDArray[np.int64]:
    iou_threshold, metric, _ = _arguments.mask_nms(iou_threshold, metric, None)
    keep = masks._runs.nms(inputs.image("scores", scores), inputs.labels(idxs), iou_threshold, metric)
    return np.frombuffer(keep, np.int64)
