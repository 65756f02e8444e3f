"""From a model's small masks to masks of the image's size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import paste_masks as decompositions
from boxwood._torch import fx, pairs, tensors
from boxwood._torch.operator import FixedShape


def _fake(
    masks: Tensor, boxes: Tensor, clip: Tensor | None, image_size: Sequence[int], threshold: float | None, padding: str
) -> Tensor:
    return tensors.resampled(masks, _shapes.resampled(masks.shape, "image_size", image_size), threshold)


_paste_masks = FixedShape(name="paste_masks", fake=_fake, decomposition=decompositions.paste_masks).register()


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: pairs.Pair,
    threshold: float | None = None,
    padding: str = "zeros",
    clip: Tensor | None = None,
) -> Tensor:
    """Stretches each mask over its box, and samples it bilinearly at the centres of an image's pixels.

    Args:
        masks: `[N, h, w]` or `[N, 1, h, w]`. They get no gradient. With a threshold, they may be integers or bool.
        boxes: `[N, 4]`, as (x1, y1, x2, y2). A box may reach beyond the image. One that is empty or not finite gives 0.
        image_size: The height and the width, or one number for both.
        threshold: If there is one, the result is the bool `value > threshold`, with no float image in between.
        padding: With "zeros", 0 lies beyond the mask. With "border", its edge goes on up to that of the box, and a
            pixel whose centre is outside the box is 0, or False.
        clip: `[N, 4]`. A pixel whose centre is outside this box is 0, or False, and is not computed.

    Returns:
        `[N, *image_size]`, with the dtype of `masks`, or bool if there is a threshold.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(masks, boxes, clip):
            return fx.record(paste_masks, locals())
        tensors.expect("masks", masks)
        tensors.expect_boxes("boxes", boxes)
        if clip is not None:
            tensors.expect_boxes("clip", clip)
        threshold, padding = _arguments.paste_masks(threshold, padding)
    if masks.ndim == 1 and masks.numel() == 0:
        masks = masks.reshape(0, 1, 1)
    if clip is not None:
        clip = tensors.table(clip, 4)
    return _paste_masks(masks, tensors.table(boxes, 4), clip, pairs.read("image_size", image_size), threshold, padding)
