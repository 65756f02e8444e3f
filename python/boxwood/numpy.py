"""The operators on NumPy arrays, forward only. This module never imports torch.

Each function has the arguments and the meaning of its namesake in `boxwood.ops`. Only `yolo_detections` has none.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood import _arguments, _arrays, _formats, _native, _shapes
from boxwood._arrays import Array
from boxwood._errors import refusal
from boxwood._rle import RleMasks, measuring
from boxwood._yolo import YoloDetections, yolo_detections

__all__ = [
    "YoloDetections",
    "assign_task_aligned",
    "batched_nms",
    "box_iou",
    "box_iou_rotated",
    "connected_components",
    "crop_boxes",
    "deform_conv2d",
    "letterbox",
    "mask_iou",
    "mask_nms",
    "masks_to_boxes",
    "merge_boxes",
    "ms_deform_attn",
    "multi_scale_roi_align",
    "multiclass_nms",
    "nms",
    "nms_rotated",
    "paste_masks",
    "ps_roi_align",
    "ps_roi_pool",
    "resize_argmax",
    "resize_masks",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "soft_nms",
    "yolo_detections",
]

_INT64 = np.dtype(np.int64)


def _run(name: str, *args: object) -> Array:
    """Runs an operator that has one result. Its arguments are those of its schema."""
    return _native.run(name, args, _arrays.allocate)  # type: ignore[no-any-return]


def _run_for_several(name: str, *args: object) -> Any:
    return _native.run(name, args, _arrays.allocate)


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
) -> NDArray[np.int64]:
    """Indices of the `[N, 4]` boxes that no better box overlaps too much, best of the `[N]` scores first."""
    settings = _arguments.nms(iou_threshold, score_threshold, max_output, metric)
    tables = _arrays.table("boxes", boxes, 4), _arrays.array("scores", scores)
    return np.frombuffer(_native.run_to_bytes("nms", tables + settings), _INT64)


def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
) -> NDArray[np.int64]:
    """`nms` in which only boxes with the same label in the `[N]` idxs suppress each other."""
    settings = _arguments.nms(iou_threshold, score_threshold, max_output, metric)
    boxes, scores = _arrays.table("boxes", boxes, 4), _arrays.array("scores", scores)
    if idxs is None:
        raise refusal("idxs", "an array of labels", None)
    return np.frombuffer(_native.run_to_bytes("batched_nms", (boxes, scores, _arrays.labels(idxs), *settings)), _INT64)


def nms_rotated(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    idxs: ArrayLike | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    greedy: bool = True,
) -> NDArray[np.int64]:
    """`nms`, or with idxs `batched_nms`, of `[N, 5]` boxes, as (cx, cy, w, h, degrees counter-clockwise on screen)."""
    settings = _arguments.nms_rotated(iou_threshold, score_threshold, max_output, metric, greedy)
    boxes, scores = _arrays.table("boxes", boxes, 5, _formats.ROTATED), _arrays.array("scores", scores)
    return np.frombuffer(_native.run_to_bytes("nms_rotated", (boxes, scores, _arrays.labels(idxs), *settings)), _INT64)


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 1e-3,
    method: str = "linear",
    idxs: ArrayLike | None = None,
) -> tuple[NDArray[np.int64], Array]:
    """Indices of the `[N, 4]` boxes in the order they are picked, and what overlaps had left of their `[N]` scores."""
    settings = _arguments.soft_nms(iou_threshold, sigma, score_threshold, method)
    boxes, values = _arrays.table("boxes", boxes, 4), _arrays.features("scores", scores)
    indices, decayed = _run_for_several("soft_nms", boxes, values, _arrays.labels(idxs), *settings)
    return indices, decayed


def merge_boxes(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    idxs: ArrayLike | None = None,
    metric: str = "iou",
    method: str = "union",
) -> tuple[Array, Array, NDArray[np.int64], NDArray[np.int64]]:
    """Groups `[N, 4]` boxes. Gives each group's box, score and best member, and the `[N]` groups of the boxes."""
    settings = _arguments.merge_boxes(iou_threshold, metric, method)
    table, values = _arrays.table("boxes", boxes, 4), _arrays.features("scores", scores)
    merged, best, keep, groups = _run_for_several("merge_boxes", table, values, _arrays.labels(idxs), *settings)
    return merged, best, keep, groups


def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
    fmt: str = "xyxy",
    best_class: bool = False,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """From `[B, N, 4]` or `[B, N, C, 4]` boxes and `[B, N, C]` scores to `[B, max_output]` indices, labels, counts."""
    iou, *settings = _arguments.multiclass_nms(iou_threshold, score_threshold, class_agnostic, fmt, best_class)
    boxes, scores = _arrays.formatted("boxes", boxes, fmt), _arrays.array("scores", scores)
    most = _arguments.padded_length(max_output)
    indices, labels, counts = _run_for_several("multiclass_nms", boxes, scores, iou, most, *settings)
    return indices, labels, counts


def box_iou(
    boxes1: ArrayLike, boxes2: ArrayLike, fmt: str = "xyxy", aligned: bool = False, metric: str = "iou"
) -> Array:
    """The `[..., N, M]` overlaps of `[..., N, 4]` and `[..., M, 4]` upright boxes, or if aligned `[..., N]`."""
    settings = _arguments.box_iou(fmt, aligned, metric)
    return _overlaps("box_iou", boxes1, boxes2, fmt, settings[1], settings)


def box_iou_rotated(boxes1: ArrayLike, boxes2: ArrayLike, aligned: bool = False, metric: str = "iou") -> Array:
    """The `[..., N, M]` overlaps of `[..., N, 5]` and `[..., M, 5]` rotated boxes, or if aligned `[..., N]`."""
    settings = _arguments.box_iou_rotated(aligned, metric)
    return _overlaps("box_iou_rotated", boxes1, boxes2, _formats.ROTATED, settings[0], settings)


def _overlaps(
    name: str, boxes1: ArrayLike, boxes2: ArrayLike, fmt: str, aligned: bool, settings: Sequence[object]
) -> Array:
    numbers = 5 if fmt == _formats.ROTATED else 4
    tables = _arrays.table("boxes1", boxes1, numbers, fmt), _arrays.table("boxes2", boxes2, numbers, fmt)
    if tables[0].ndim == tables[1].ndim == 2:
        return _run(name, *tables, *settings)
    shape = _shapes.overlaps(tables[0].shape, tables[1].shape, numbers, aligned)
    batch = shape[: -1 if aligned else -2]
    # The kernel takes one batch axis.
    stacks = [np.broadcast_to(t, (*batch, *t.shape[-2:])).reshape(math.prod(batch), *t.shape[-2:]) for t in tables]
    return _run(name, *(_arrays.array("boxes", stack) for stack in stacks), *settings).reshape(shape)


def masks_to_boxes(masks: ArrayLike | RleMasks, threshold: float | None = None) -> NDArray[np.float32]:
    """The `[N, 4]` corners, inclusive, of the pixels of `[N, H, W]` masks that are above a threshold, or else not 0."""
    if isinstance(masks, RleMasks):
        return measuring.masks_to_boxes(masks)
    masks = _arrays.array("masks", masks)
    return _run("masks_to_boxes", _arrays.stack_of_masks(masks, masks), _arguments.mask_threshold(threshold), True)


def mask_iou(
    masks1: ArrayLike | RleMasks, masks2: ArrayLike | RleMasks, metric: str = "iou", threshold: float | None = None
) -> NDArray[np.float32]:
    """The `[N, M]` overlaps of `[N, H, W]` and `[M, H, W]` masks, which are read as `masks_to_boxes` reads them."""
    if isinstance(masks1, RleMasks) or isinstance(masks2, RleMasks):
        return measuring.mask_iou(masks1, masks2, metric, threshold)
    (metric, threshold), first = _arguments.mask_iou(metric, threshold), _arrays.array("masks1", masks1)
    second = first if masks2 is masks1 else _arrays.array("masks2", masks2)
    first, second = _arrays.stack_of_masks(first, second), _arrays.stack_of_masks(second, first)
    return _run("mask_iou", first, second, metric, threshold, True)


def mask_nms(
    masks: ArrayLike | RleMasks,
    scores: ArrayLike,
    iou_threshold: float,
    idxs: ArrayLike | None = None,
    metric: str = "iou",
    threshold: float | None = None,
) -> NDArray[np.int64]:
    """`nms`, or with idxs `batched_nms`, of `[N, H, W]` masks by the overlap that `mask_iou` gives."""
    if isinstance(masks, RleMasks):
        return measuring.mask_nms(masks, scores, iou_threshold, idxs, metric)
    settings, masks = (*_arguments.mask_nms(iou_threshold, metric, threshold), True), _arrays.array("masks", masks)
    candidates = _arrays.stack_of_masks(masks, masks), _arrays.array("scores", scores), _arrays.labels(idxs)
    return _run("mask_nms", *candidates, *settings)


def _pool(name: str, input: Any, boxes: Any, size: Any, *settings: object, numbers: int = 4) -> Array:
    input = _arrays.features("input", input)
    boxes = _arrays.rois(boxes, input, "input", numbers)
    return _run(name, input, boxes, _arguments.pair("output_size", size), *settings)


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
    return _pool("roi_align", input, boxes, output_size, *settings)


def roi_align_rotated(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Array:
    """Aligned `roi_align` of `[K, 6]` boxes, or a list of `[L, 5]`, whose grid of bins turns with the box."""
    scale, ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    return _pool("roi_align_rotated", input, boxes, output_size, scale, ratio, numbers=5)


def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Array:
    """Like `roi_align`, with the maximum of whole pixels in each bin."""
    scale = _arguments.real("spatial_scale", spatial_scale)
    return _pool("roi_pool", input, boxes, output_size, scale)


def ps_roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Array:
    """Pools `[N, C * h * w, H, W]` to `[K, C, h, w]` by bilinear means, each bin from channels of its own."""
    scale, ratio, _ = _arguments.roi_align(spatial_scale, sampling_ratio, True)
    return _pool("ps_roi_align", input, boxes, output_size, scale, ratio)


def ps_roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Array:
    """Like `ps_roi_align`, with the mean of whole pixels in each bin."""
    scale = _arguments.real("spatial_scale", spatial_scale)
    return _pool("ps_roi_pool", input, boxes, output_size, scale)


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
    settings = _arguments.multi_scale_roi_align(
        spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level
    )
    _shapes.expect_levels(features)
    maps = [_arrays.features("features", level) for level in features]
    boxes, size = _arrays.rois(boxes, maps[0], "features"), _arguments.pair("output_size", output_size)
    return _run("multi_scale_roi_align", maps, boxes, size, *settings)


def crop_boxes(
    images: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    sampling_ratio: int = -1,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    rotated: bool = False,
    channels_first: bool | None = None,
) -> Array:
    """Cuts `[K, 4]` or rotated `[K, 5]` boxes out of `[H, W, C]`, as normalised `[K, C, *output_size]`."""
    sampling_ratio, rotated, channels_first = _arguments.crop_boxes(images, sampling_ratio, rotated, channels_first)
    images, table = _arrays.crop_inputs(images, boxes, rotated, channels_first)
    (images,), *normalisation = _arrays.normalising([images], mean, std)
    size = _arguments.pair("output_size", output_size)
    return _run("crop_boxes", images, table, size, sampling_ratio, *normalisation)


def letterbox(
    images: ArrayLike | Sequence[ArrayLike],
    size: int | Sequence[int],
    fill: ArrayLike = 114,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 255.0,
    channels_first: bool | None = None,
) -> NDArray[np.float32]:
    """Scales `[H, W, C]` frames of any sizes to fit, and centres them, in normalised float32 `[N, C, *size]`."""
    frames, fills = _arrays.frames(images, channels_first), _arguments.per_channel("fill", fill)
    frames, *normalisation = _arrays.normalising(frames, mean, std)
    return _run("letterbox", frames, _arguments.pair("size", size), fills, *normalisation)


def paste_masks(
    masks: ArrayLike,
    boxes: ArrayLike,
    image_size: int | Sequence[int],
    threshold: float | None = None,
    padding: str = "zeros",
    clip: ArrayLike | None = None,
) -> Array:
    """Stretches `[N, h, w]` masks over their `[N, 4]` boxes, to `[N, *image_size]`: floats, or bool by a threshold."""
    threshold, padding = _arguments.paste_masks(threshold, padding)
    masks, boxes = _arrays.features("masks", masks), _arrays.table("boxes", boxes, 4, _formats.ON_IMAGE)
    masks = masks.reshape(0, 1, 1) if masks.shape == (0,) else masks
    clip = None if clip is None else _arrays.table("clip", clip, 4, _formats.ON_IMAGE)
    return _run("paste_masks", masks, boxes, clip, _arguments.pair("image_size", image_size), threshold, padding)


def resize_masks(
    masks: ArrayLike,
    size: int | Sequence[int],
    threshold: float | None = None,
    *,
    via: int | Sequence[int] | None = None,
    window: Sequence[int] | None = None,
    clip: ArrayLike | None = None,
) -> Array:
    """Resizes `[..., h, w]` to `via`, cuts out `window`, and resizes to `size`: floats, or bool by a threshold."""
    masks, (size, via, window) = _arrays.features("masks", masks), _arguments.resizing(size, via, window)
    leading, planes = _shapes.stacked("masks", masks.shape, "[..., h, w]")
    if clip is not None:
        clip = _arrays.formatted("clip", clip, _formats.ON_IMAGE)
        clip = clip.reshape(_shapes.for_each_mask("clip", clip.shape, leading))
    threshold = _arguments.mask_threshold(threshold)
    return _run("resize_masks", masks.reshape(planes), clip, size, threshold, via, window).reshape(*leading, *size)


def resize_argmax(
    scores: ArrayLike,
    size: int | Sequence[int],
    *,
    weights: ArrayLike | None = None,
    via: int | Sequence[int] | None = None,
    window: Sequence[int] | None = None,
) -> NDArray[np.int64]:
    """The `[..., *size]` classes whose `[..., K, h, w]` scores are largest, once they are resized and weighted."""
    scores, (size, via, window) = _arrays.features("scores", scores), _arguments.resizing(size, via, window)
    leading, planes = _shapes.stacked("scores", scores.shape, "[..., K, h, w]")
    if weights is not None:
        weights = _arrays.array("weights", weights)
        weights = weights.reshape(_shapes.for_each_class(weights.shape, scores.shape))
    return _run("resize_argmax", scores.reshape(planes), weights, size, via, window).reshape(*leading, *size)


def connected_components(masks: ArrayLike, connectivity: int = 8) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For each pixel of `[..., H, W]` masks, the label of its connected region from 1 on, and the area of that."""
    masks, connectivity = _arrays.array("masks", masks), _arguments.whole("connectivity", connectivity)
    planes = masks.reshape(_shapes.stack_of_images(masks.shape))
    labels, areas = _run_for_several("connected_components", planes, connectivity)
    return labels.reshape(masks.shape), areas.reshape(masks.shape)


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
    settings = _arguments.deform_conv2d(weight.shape, stride, padding, dilation)
    return _run("deform_conv2d", input, offset, weight, *optional, *settings)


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
    return _run("ms_deform_attn", *tensors, _arguments.points_per_level(points_per_level), None)


def assign_task_aligned(
    scores: ArrayLike,
    boxes: ArrayLike,
    points: ArrayLike,
    truth: ArrayLike,
    labels: ArrayLike,
    top_k: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    metric: str = "ciou",
    regions: ArrayLike | None = None,
    final_k: int | None = None,
    eps: float = 0.0,
    positive_only: bool = False,
    pairs: ArrayLike | None = None,
    overlaps: ArrayLike | None = None,
) -> tuple[NDArray[np.int64], Array]:
    """For `[B, A, C]` scores and `[B, A, 4]` boxes, each of the `[A, 2]` points' object or -1, and its target."""
    settings = _arguments.assign_task_aligned(top_k, alpha, beta, metric, final_k, eps, positive_only)
    fmt = _formats.ROTATED if metric == "probiou" else "xyxy"
    matches, targets = _run_for_several(
        "assign_task_aligned",
        _arrays.array("scores", scores),
        _arrays.formatted("boxes", boxes, fmt),
        _arrays.table("points", points, 2),
        _arrays.formatted("truth", truth, fmt),
        _arrays.array("labels", labels),
        None if regions is None else _arrays.formatted("regions", regions, fmt),
        None if pairs is None else _arrays.table("pairs", pairs, 3),
        None if overlaps is None else _arrays.array("overlaps", overlaps),
        *settings,
    )
    return matches, targets
