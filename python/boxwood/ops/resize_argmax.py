"""From a model's small scores for each class to a map of classes at the image's size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions import resize as decompositions
from boxwood._decompositions.resize import Sizes
from boxwood._torch import fx, tensors
from boxwood._torch.operator import FixedShape


def _fake(scores: Tensor, weights: Tensor | None, size: Sequence[int], via: Sizes, window: Sizes) -> Tensor:
    _shapes.expect_axes("scores", scores.shape, "[N, K, h, w]")
    return scores.new_empty(_shapes.resampled(scores.shape, "size", size), dtype=torch.int64)


_resize_argmax = FixedShape(
    name="resize_argmax",
    fake=_fake,
    decomposition=decompositions.resize_argmax,
    fill_in_parts=decompositions.fill_argmax,
).register()


def resize_argmax(
    scores: Tensor,
    size: int | Sequence[int],
    *,
    weights: Tensor | None = None,
    via: int | Sequence[int] | None = None,
    window: Sequence[int] | None = None,
) -> Tensor:
    """For each pixel, the class whose resized score is largest. No score is stored at the size of the image.

    Args:
        scores: `[..., K, h, w]`, which are resized as by `resize_masks`.
        size: The height and the width of the result, or one number for both.
        weights: `[K]` or `[..., K]`: a factor for each class.
        via: As for `resize_masks`.
        window: As for `resize_masks`.

    Returns:
        `[..., *size]` in int64. The lowest class wins a tie, and NaN beats any number.
    """
    if fx.is_traced(scores, weights):
        return fx.record(resize_argmax, locals())
    tensors.expect_real("scores", scores)
    if weights is not None:
        tensors.expect_real("weights", weights)
        weights = weights.reshape(_shapes.for_each_class(weights.shape, scores.shape))
    size, via, window = _arguments.resizing(size, via, window)
    leading, planes = _shapes.stacked("scores", scores.shape, "[..., K, h, w]")
    return _resize_argmax(scores.reshape(planes), weights, size, via, window).view(*leading, *size)
