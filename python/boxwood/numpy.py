"""The operators on NumPy arrays, forward only. This module never imports torch.

Each function has the arguments and the meaning of its namesake in `boxwood.ops`.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood import _arguments, _arrays, _native, _shapes
from boxwood._arrays import Array

__all__ = ["batched_nms", "deform_conv2d", "nms", "roi_align"]


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> NDArray[np.int64]:
    """Indices of the `[N, 4]` boxes that no better box overlaps too much, best of the `[N]` scores first."""
    iou, score, most = _arguments.nms(iou_threshold, score_threshold, max_output)
    boxes, scores = _arrays.table("boxes", boxes, 4), _arrays.array("scores", scores)
    return _native.nms(boxes, scores, None, iou, score, most, _arrays.indices)


def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> NDArray[np.int64]:
    """`nms` in which only boxes with the same label in the `[N]` idxs suppress each other."""
    iou, score, most = _arguments.nms(iou_threshold, score_threshold, max_output)
    boxes, scores = _arrays.table("boxes", boxes, 4), _arrays.array("scores", scores)
    return _native.nms(boxes, scores, _arrays.array("idxs", idxs), iou, score, most, _arrays.indices)


def roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    """Pools `[K, 5]` boxes, or a list of `[L, 4]`, from `[N, C, H, W]` to `[K, C, *output_size]` by bilinear means."""
    settings = _arguments.roi_align(spatial_scale, sampling_ratio, aligned)
    input = _arrays.features("input", input)
    boxes = _arrays.rois(boxes, input)
    output = _arrays.like(input, _shapes.pooled(input.shape, boxes.shape, _arguments.pair("output_size", output_size)))
    _native.roi_align(input, boxes, settings, output)
    return output


def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | str = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: ArrayLike | None = None,
) -> Array:
    """Convolves `[N, C, H, W]` with `[O, C / groups, kh, kw]`, each tap shifted by its offset, to `[N, O, h, w]`."""
    input, offset, weight = map(_arrays.features, ("input", "offset", "weight"), (input, offset, weight))
    optional = [
        None if value is None else _arrays.features(name, value) for name, value in (("bias", bias), ("mask", mask))
    ]
    settings = _arguments.convolution(weight.shape, stride, padding, dilation)
    output = _arrays.like(input, _shapes.convolved(input.shape, offset.shape, weight.shape, *settings))
    _native.deform_conv2d([input, offset, weight, *optional], settings, output)
    return output
