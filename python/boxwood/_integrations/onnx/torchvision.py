"""torchvision's registered operators, by our translations.

The patch changes their kernels and not their names, so an exported graph holds them either way.
"""

from collections.abc import Callable
from typing import Any

from boxwood._integrations.onnx.deform_conv2d import deform_conv2d
from boxwood._integrations.onnx.graph import INT32, INT64, Value, cast, constant, op, side
from boxwood._integrations.onnx.nms import nms
from boxwood._integrations.onnx.position_sensitive import ps_roi_align, ps_roi_pool
from boxwood._integrations.onnx.roi_align import roi_align
from boxwood._integrations.onnx.roi_pool import roi_pool_with_argmax


def _nms(dets: Value, scores: Value, iou_threshold: float) -> Value:
    return nms(dets, scores, iou_threshold, None, None)


def _roi_align(
    input: Value, rois: Value, scale: float, rows: int, columns: int, sampling_ratio: int, aligned: bool
) -> Value:
    return roi_align(input, rois, (rows, columns), scale, sampling_ratio, aligned)


def _roi_pool(input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
    return roi_pool_with_argmax(input, rois, (rows, columns), scale)


def _ps_roi_align(
    input: Value, rois: Value, scale: float, rows: int, columns: int, sampling_ratio: int
) -> tuple[Value, Value]:
    return _with_channel_mapping(ps_roi_align(input, rois, (rows, columns), scale, sampling_ratio), input)


def _ps_roi_pool(input: Value, rois: Value, scale: float, rows: int, columns: int) -> tuple[Value, Value]:
    return _with_channel_mapping(ps_roi_pool(input, rois, (rows, columns), scale), input)


def _with_channel_mapping(output: Value, input: Value) -> tuple[Value, Value]:
    """Each box's elements read the input's channels in order."""
    channels = op.Range(constant(0, INT64), op.Squeeze(side(input, 1)), constant(1, INT64))
    return output, op.Expand(op.Reshape(cast(channels, INT32), op.Shape(output, start=1)), op.Shape(output))


def _deform_conv2d(
    input: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    _groups: int,
    _offset_groups: int,
    use_mask: bool,
) -> Value:
    settings = (stride_h, stride_w), (pad_h, pad_h, pad_w, pad_w), (dilation_h, dilation_w)
    return deform_conv2d(input, offset, weight, op.Reshape(bias, [-1]), mask if use_mask else None, *settings)


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "nms": _nms,
    "roi_align": _roi_align,
    "roi_pool": _roi_pool,
    "ps_roi_align": _ps_roi_align,
    "ps_roi_pool": _ps_roi_pool,
    "deform_conv2d": _deform_conv2d,
}
