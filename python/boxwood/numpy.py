"""The operators on NumPy arrays, forward only. This module never imports torch.

Each function has the arguments and the meaning of its namesake in `boxwood.ops`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood import _arguments, _arrays, _native, _shapes
from boxwood._arrays import Array

__all__ = [
    "batched_nms",
    "deform_conv2d",
    "ms_deform_attn",
    "multi_scale_roi_align",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
]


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


def _pool(
    native: Callable[..., None], shape: Callable[..., Sequence[int]], input: Any, boxes: Any, size: Any, *settings: Any
) -> Array:
    input = _arrays.features("input", input)
    boxes = _arrays.rois(boxes, input)
    output = _arrays.like(input, shape(input.shape, boxes.shape, _arguments.pair("output_size", size)))
    native(input, boxes, settings, output)
    return output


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
    return _pool(_native.roi_align, _shapes.pooled, input, boxes, output_size, *settings)


def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Array:
    """Like `roi_align`, with the maximum of whole pixels in each bin."""
    scale = _arguments.real("spatial_scale", spatial_scale)
    return _pool(_native.roi_pool, _shapes.pooled, input, boxes, output_size, scale)


def ps_roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Array:
    """Pools `[N, C * h * w, H, W]` to `[K, C, h, w]` by bilinear means, each bin from channels of its own."""
    scale, ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    return _pool(_native.ps_roi_align, _shapes.position_sensitive, input, boxes, output_size, scale, ratio)


def ps_roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Array:
    """Like `ps_roi_align`, with the mean of whole pixels in each bin."""
    scale = _arguments.real("spatial_scale", spatial_scale)
    return _pool(_native.ps_roi_pool, _shapes.position_sensitive, input, boxes, output_size, scale)


def multi_scale_roi_align(
    features: Sequence[ArrayLike],
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
) -> Array:
    """`roi_align` in which each box reads the one of the `[N, C, H, W]` maps, finest first, that suits its size."""
    settings = _arguments.pyramid(spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level)
    _shapes.expect_levels(features)
    maps = [_arrays.features("features", level) for level in features]
    boxes, size = _arrays.rois(boxes, maps[0], "features"), _arguments.pair("output_size", output_size)
    output = _arrays.like(maps[0], _shapes.pooled(maps[0].shape, boxes.shape, size, "features"))
    _native.multi_scale_roi_align(maps, boxes, settings, output)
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


def ms_deform_attn(
    value: ArrayLike,
    spatial_shapes: ArrayLike,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    points_per_level: Sequence[int] | None = None,
) -> Array:
    """Sums bilinear samples of `[B, S, heads, D]` at `[B, Q, heads, L, P, 2]`, with weights, to `[B, Q, heads * D]`."""
    value, locations = _arrays.features("value", value), _arrays.features("sampling_locations", sampling_locations)
    shapes = _arrays.array("spatial_shapes", spatial_shapes)
    tensors = value, shapes, locations, _arrays.features("attention_weights", attention_weights)
    output = np.empty(_shapes.attended(value.shape, locations.shape), value.dtype)
    _native.ms_deform_attn(tensors, (_arguments.points_per_level(points_per_level),), output)
    return output
