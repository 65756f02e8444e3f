"""Non-maximum suppression of masks."""

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._rle import RleMasks, measuring
from boxwood._torch import fx, tensors
from boxwood._torch.operator import Selection, fake_indices

_mask_nms = Selection(name="mask_nms", fake=fake_indices).register()


def mask_nms(
    masks: tensors.Masks,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    metric: str = "iou",
    threshold: float | None = None,
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, by the overlap that `mask_iou` gives.

    Args:
        masks: `[N, H, W]` or `[N, 1, H, W]`, of bool, integers or floats, or an `RleMasks`.
        scores: `[N]`. NaN ranks first, and ties go to the lower index.
        iou_threshold: A mask is dropped if its overlap with a kept mask is strictly above this.
        idxs: `[N]` labels. If given, only masks with the same label suppress each other.
        metric: `"iou"`, or `"ios"` for the intersection over the smaller area.
        threshold: A pixel is inside if it is above this. Without one, it is inside unless it is 0, and floats that are
            negative or not whole are refused.

    Returns:
        The int64 indices of the kept masks, best first.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks, scores, idxs):
            return fx.record(mask_nms, locals())
        if isinstance(masks, RleMasks):
            return tensors.beside(measuring.mask_nms(masks, scores, iou_threshold, idxs, metric), scores)
        tensors.expect_real("masks", masks)
        tensors.expect("scores", scores)
        tensors.expect_optional("idxs", idxs)
        iou_threshold, metric, threshold = _arguments.mask_nms(iou_threshold, metric, threshold)
    assert isinstance(masks, Tensor)
    return _mask_nms(tensors.stack_of_masks(masks, masks), scores, idxs, iou_threshold, metric, threshold, True)
