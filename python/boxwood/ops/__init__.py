"""The operators on torch tensors. They are registered as `torch.ops.boxwood.*` when this is imported."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "boxwood.ops needs torch 2.9 or later: install boxwood with its extra, as in `pip install '.[torch]'` in a "
        "clone, or run `pip install torch`. boxwood.numpy works without it.",
        name="torch",
    ) from None

from boxwood.ops import _attach  # noqa: F401
from boxwood.ops.nms import batched_nms, nms
from boxwood.ops.roi_align import RoIAlign, roi_align

__all__ = ["RoIAlign", "batched_nms", "nms", "roi_align"]
