"""Turns settings, as people pass them, into plain numbers. The native operators check their values.

The compiler of torch 2.9 traces this, and cannot read a union in `isinstance`.
"""

import operator
from collections.abc import Sequence
from typing import Any

from boxwood import _shapes
from boxwood._errors import refusal

_LARGEST = 2**62
# Each is far above what models use. Beyond it lies a number in the wrong place, which would take minutes or gigabytes.
_MOST_SAMPLING_RATIO, _MOST_DETECTIONS = 32, 2**24
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
MASK_IOU_METRICS = ("iou", "ios", "iof")
NMS_METRICS = ("iou", "ios")
ROTATED_NMS_METRICS = ("iou", "ios", "probiou")


def _is_symbolic(value: object) -> bool:
    """Whether this is a size that torch is tracing, which converting would fix to its present value."""
    return type(value).__name__ == "SymInt"


def _axes(value: Any) -> int:
    """Those of an array. The compiler of torch 2.9 cannot ask a symbolic number for an attribute."""
    return 0 if isinstance(value, (int, float)) else getattr(value, "ndim", 0)


def is_list(value: Any, axes: int = 1) -> bool:
    return isinstance(value, (tuple, list)) or _axes(value) == axes


def real(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, (str, bytes)):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass
    raise refusal(name, "a number", repr(value))


def whole(name: str, value: Any) -> int:
    """An integer, clamped to a range that no valid size reaches and every 64-bit integer holds."""
    if type(value) is not int:
        if _is_symbolic(value):
            return value  # type: ignore[no-any-return]
        try:
            value = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        except TypeError:
            raise refusal(name, "an integer", repr(value)) from None
    return value if -_LARGEST < value < _LARGEST else _LARGEST if value > 0 else 1 - _LARGEST


def count(name: str, value: Any) -> int:
    if (number := whole(name, value)) < 0:
        raise refusal(name, "0 or more", number)
    return number


def _at_most(name: str, value: Any, most: int) -> int:
    number = whole(name, value)
    if not _is_symbolic(number) and number > most:
        raise refusal(name, f"at most {most}", repr(value))
    return number


def ratio(sampling_ratio: Any) -> int:
    if sampling_ratio is True:
        raise refusal("sampling_ratio", "an integer (pass a flag such as `aligned` by name)", True)
    return _at_most("sampling_ratio", sampling_ratio, _MOST_SAMPLING_RATIO)


def padded_length(max_output: Any) -> int:
    return _at_most("max_output", max_output, _MOST_DETECTIONS)


def flag(name: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if _axes(value) == 0 and value in (0, 1):
        return bool(value)
    raise refusal(name, "True or False", repr(value))


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> str:
    """Checked here because a decomposition or an export reaches no native operator."""
    if not (isinstance(value, str) and value in allowed):
        raise refusal(name, f"one of {list(allowed)}", repr(value))
    return value


def pair(name: str, value: Any) -> tuple[int, int]:
    """Height and width, from one integer or a sequence of one or two."""
    if type(value) is int or not is_list(value):
        value = whole(name, value)
        return value, value
    if len(value) not in (1, 2):
        raise refusal(name, "an integer or a pair of them", repr(value))
    return whole(name, value[0]), whole(name, value[-1])


def nms(
    iou_threshold: Any, score_threshold: Any, max_output: Any, name: Any, metrics: tuple[str, ...] = NMS_METRICS
) -> tuple[float, float | None, int | None, str]:
    # The smallest calls take three microseconds, so what is usual goes by without another function call.
    return (
        iou_threshold if type(iou_threshold) is float else real("iou_threshold", iou_threshold),
        None if score_threshold is None else real("score_threshold", score_threshold),
        None if max_output is None else whole("max_output", max_output),
        name if type(name) is str and name == "iou" else metric(name, metrics),
    )


def nms_rotated(
    iou_threshold: Any, score_threshold: Any, max_output: Any, name: Any, greedy: Any
) -> tuple[float, float | None, int | None, str, bool]:
    return *nms(iou_threshold, score_threshold, max_output, name, ROTATED_NMS_METRICS), flag("greedy", greedy)


def multiclass_nms(
    iou_threshold: Any, score_threshold: Any, class_agnostic: Any, fmt: Any, best_class: Any
) -> tuple[float, float | None, bool, str, bool]:
    iou, score, _, _ = nms(iou_threshold, score_threshold, None, "iou")
    fmt = choice("fmt", fmt, BOX_FORMATS)
    return iou, score, flag("class_agnostic", class_agnostic), fmt, flag("best_class", best_class)


def soft_nms(iou_threshold: Any, sigma: Any, score_threshold: Any, method: Any) -> tuple[float, float, float, str]:
    method = choice("method", method, ("linear", "gaussian"))
    return real("iou_threshold", iou_threshold), real("sigma", sigma), real("score_threshold", score_threshold), method


def merge_boxes(iou_threshold: Any, name: Any, method: Any) -> tuple[float, str, str]:
    method = choice("method", method, ("union", "weighted"))
    return real("iou_threshold", iou_threshold), metric(name, NMS_METRICS), method


def paste_masks(threshold: Any, padding: Any) -> tuple[float | None, str]:
    padding = choice("padding", padding, ("zeros", "border"))
    return mask_threshold(threshold), padding


def resizing(size: Any, via: Any, window: Any) -> tuple[list[int], list[int] | None, list[int] | None]:
    size, via = list(pair("size", size)), None if via is None else list(pair("via", via))
    _shapes.expect_size("size", size)
    if via is not None:
        _shapes.expect_size("via", via)
    if window is None:
        return size, via, None
    numbers = [whole("window", number) for number in window] if is_list(window) else []
    if len(numbers) != 4 or any(number < 0 for number in numbers):
        raise refusal("window", "(top, left, height, width), of 0 or more", repr(window))
    return size, via, numbers


def mask_threshold(threshold: Any) -> float | None:
    return None if threshold is None else real("threshold", threshold)


def metric(value: Any, allowed: tuple[str, ...]) -> str:
    return choice("metric", value, allowed)


def box_iou(fmt: Any, aligned: Any, name: Any) -> tuple[str, bool, str]:
    name = metric(name, ("iou", "ios", "iof", "giou", "diou", "ciou"))
    return choice("fmt", fmt, BOX_FORMATS), flag("aligned", aligned), name


def box_iou_rotated(aligned: Any, name: Any) -> tuple[bool, str]:
    return flag("aligned", aligned), metric(name, ("iou", "ios", "iof", "probiou"))


def assign_task_aligned(
    top_k: Any, alpha: Any, beta: Any, name: Any, final_k: Any, eps: Any, positive_only: Any
) -> tuple[int, float, float, str, int | None, float, bool]:
    name = metric(name, ("iou", "giou", "diou", "ciou", "probiou"))
    top_k, final_k = whole("top_k", top_k), None if final_k is None else whole("final_k", final_k)
    alpha, beta, eps = real("alpha", alpha), real("beta", beta), real("eps", eps)
    return top_k, alpha, beta, name, final_k, eps, flag("positive_only", positive_only)


def mask_iou(name: Any, threshold: Any) -> tuple[str, float | None]:
    return metric(name, MASK_IOU_METRICS), mask_threshold(threshold)


def mask_nms(iou_threshold: Any, name: Any, threshold: Any) -> tuple[float, str, float | None]:
    return real("iou_threshold", iou_threshold), metric(name, NMS_METRICS), mask_threshold(threshold)


def roi_align(spatial_scale: Any, sampling_ratio: Any, aligned: Any) -> tuple[float, int, bool]:
    return real("spatial_scale", spatial_scale), ratio(sampling_ratio), flag("aligned", aligned)


def channels_first(images: Any, value: Any) -> bool | None:
    if value is None:
        return True if type(images).__module__.startswith("torchvision.tv_tensors") else None
    return flag("channels_first", value)


def crop_boxes(images: Any, sampling_ratio: Any, rotated: Any, is_planar: Any) -> tuple[int, bool, bool | None]:
    return ratio(sampling_ratio), flag("rotated", rotated), channels_first(images, is_planar)


def expect_pixel_units(means: Sequence[float], stds: Sequence[float]) -> None:
    """For an image of integers."""
    if means and stds and all(0 < mean < 1 for mean in means) and all(0 < std < 0.5 for std in stds):
        expected = "numbers in the image's own units, so for bytes 255 times those for an image from 0 to 1"
        raise refusal("mean", expected, f"{list(means)}, with a std of {list(stds)}")


def per_channel(name: str, value: Any) -> list[float]:
    """From one number or several. An array may have more axes of size 1, as if it were to be broadcast."""
    if _axes(value) > 0 and sum(side != 1 for side in value.shape) <= 1:
        value = value.reshape(-1).tolist() if value.ndim > 1 else value.tolist()
    return [real(name, number) for number in value] if isinstance(value, (tuple, list)) else [real(name, value)]


def multi_scale_roi_align(
    spatial_scales: Any, sampling_ratio: Any, aligned: Any, canonical_scale: Any, canonical_level: Any
) -> tuple[list[float], int, bool, float, int]:
    if not is_list(spatial_scales):
        raise refusal("spatial_scales", "a list of numbers", repr(spatial_scales))
    return (
        [real("spatial_scales", scale) for scale in spatial_scales],
        ratio(sampling_ratio),
        flag("aligned", aligned),
        real("canonical_scale", canonical_scale),
        whole("canonical_level", canonical_level),
    )


def deform_conv2d(
    weight: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> tuple[list[int], list[int], list[int]]:
    """Stride, padding as top, bottom, left and right, and dilation, for a weight of the given shape."""
    steps, gaps = list(pair("stride", stride)), list(pair("dilation", dilation))
    if not isinstance(padding, str):
        vertical, horizontal = pair("padding", padding)
        return steps, [vertical, vertical, horizontal, horizontal], gaps
    if padding == "valid":
        return steps, [0, 0, 0, 0], gaps
    if padding != "same":
        raise refusal("padding", 'an integer, a pair of them, "same" or "valid"', repr(padding))
    if steps != [1, 1]:
        raise refusal("stride", '1 with padding="same"', stride)
    _shapes.expect_axes("weight", weight, _shapes.WEIGHT_AXES)
    _shapes.check_convolution(steps, [0, 0, 0, 0], gaps)  # Or the padding might not fit 64 bits.
    return steps, _shapes.same_padding(list(weight), gaps), gaps


def spatial_shapes(value: Any) -> list[tuple[int, int]]:
    if not (is_list(value, 2) and len(value) and all(is_list(level) and len(level) == 2 for level in value)):
        raise refusal("spatial_shapes", "[L, 2] integers, or a list of (height, width)", repr(value))
    return [(whole("spatial_shapes", height), whole("spatial_shapes", width)) for height, width in value]


def points_per_level(value: Any) -> list[int] | None:
    if value is None:
        return None
    if not is_list(value):
        raise refusal("points_per_level", "a list of integers", repr(value))
    return [whole("points_per_level", points) for points in value]
