"""The steps of SAM 3's tracker that rest on a CUDA kernel from the hub, and that it skips if it has none."""

import sys
from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Condition, Declined, Row
from boxwood._integrations.transformers import TRACKER


def _expect_no_kernel(tensor: Tensor) -> None:
    library = sys.modules[TRACKER]
    if not tensor.is_cpu:
        library._load_cv_utils_kernel_once()
        if library.cv_utils_kernel:
            raise Declined("the library has its own kernel")


def _overlaps(pred_masks: Tensor, gt_masks: Tensor) -> Tensor:
    if not pred_masks.dtype == gt_masks.dtype == torch.bool:
        raise Declined("its masks are not bool")
    first = pred_masks[:, None]
    return ops.mask_iou(first, first if gt_masks is pred_masks else gt_masks[:, None])


def _suppress(pred_probs: Tensor, pred_masks: Tensor, prob_threshold: float, iou_threshold: float) -> Tensor:
    _expect_no_kernel(pred_masks)
    candidates = (pred_probs > prob_threshold).nonzero()[:, 0]
    kept = ops.mask_nms(pred_masks[candidates, None], pred_probs[candidates], iou_threshold, threshold=0)
    return torch.zeros_like(pred_probs, dtype=torch.bool).index_fill_(0, candidates[kept], True)


def _components(mask: Tensor) -> tuple[Tensor, Tensor]:
    _expect_no_kernel(mask)
    return ops.connected_components(mask.to(torch.uint8))


def _overlaps_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"pred_masks": trial.uniform(generator, 2, 4, 5) > 0.5, "gt_masks": trial.uniform(generator, 3, 4, 5) > 0.5}


_ANY: tuple[Condition, ...] = "autocast", "gradients"

# Without its kernel, the library has no answer for a trial to compare with.
ROWS = [
    Row(f"{TRACKER}:mask_iou", _overlaps, _overlaps_trial, works_with=_ANY),
    Row(f"{TRACKER}:nms_masks", _suppress, None, ("mask_iou",), _ANY),
    Row(f"{TRACKER}:_get_connected_components_with_padding", _components, None, works_with=_ANY),
]
