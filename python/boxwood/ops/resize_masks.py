"""From a model's small masks of a whole image to that image's size."""

from collections.abc import Sequence

from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import resize as decompositions
from boxwood._decompositions.resize import Sizes
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(
    masks: Tensor, clip: Tensor | None, size: Sequence[int], threshold: float | None, via: Sizes, window: Sizes
) -> Tensor:
    return tensors.resampled(masks, _shapes.resampled(masks.shape, "size", size), threshold)


_resize_masks = FixedShape(
    name="resize_masks", fake=_fake, decomposition=decompositions.resize_masks, fill_in_parts=decompositions.fill_masks
).register()


def resize_masks(
    masks: Tensor,
    size: int | Sequence[int],
    threshold: float | None = None,
    *,
    via: int | Sequence[int] | None = None,
    window: Sequence[int] | None = None,
    clip: Tensor | None = None,
) -> Tensor:
    """Resizes as `interpolate(mode="bilinear", align_corners=False)` does, in up to three steps that cost as one.

    Args:
        masks: `[..., h, w]`. They get no gradient. With a threshold, they may be integers or bool.
        size: The height and the width of the result, or one number for both.
        threshold: If there is one, the result is the bool `value > threshold`, with no float image in between.
        via: A size to resize to first, such as that of the model's input.
        window: The (top, left, height, width) to keep after that, such as what was not padding.
        clip: `[..., 4]`, as (x1, y1, x2, y2). A pixel whose centre is outside this box is 0, or False.

    Returns:
        `[..., *size]`, with the dtype of `masks`, or bool if there is a threshold.
    """
    if fx.is_traced(masks, clip):
        return fx.record(resize_masks, locals())
    tensors.expect_real("masks", masks)
    if clip is not None:
        tensors.expect_boxes("clip", clip)
        tensors.expect_real("clip", clip)
        clip = clip.reshape(_shapes.for_each_mask("clip", clip.shape, masks.shape[:-2]))
    size, via, window = _arguments.resizing(size, via, window)
    leading, planes = _shapes.stacked("masks", masks.shape, "[..., h, w]")
    result = _resize_masks(masks.reshape(planes), clip, size, _arguments.mask_threshold(threshold), via, window)
    return result.view(*leading, *size)
