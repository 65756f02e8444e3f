"""Turns settings, as people pass them, into plain numbers. The native operators check their values."""

import operator
from typing import Any

from boxwood._errors import refusal

_LARGEST = 2**62


def _is_symbolic(value: object) -> bool:
    """Whether this is a size that torch is tracing, which converting would fix to its present value."""
    return type(value).__name__ == "SymInt"


def real(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, str | bytes):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass
    raise refusal(name, "a number", repr(value))


def whole(name: str, value: Any) -> int:
    """An integer, clamped to a range that no valid size reaches and every 64-bit integer holds."""
    if _is_symbolic(value):
        return value  # type: ignore[no-any-return]
    if type(value) is not int:
        try:
            value = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        except TypeError:
            raise refusal(name, "an integer", repr(value)) from None
    return value if -_LARGEST < value < _LARGEST else _LARGEST if value > 0 else 1 - _LARGEST


def flag(name: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if getattr(value, "ndim", 0) == 0 and value in (0, 1):
        return bool(value)
    raise refusal(name, "True or False", repr(value))


def pair(name: str, value: Any) -> tuple[int, int]:
    """Height and width, from one integer or a sequence of one or two."""
    if not (isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1):
        value = whole(name, value)
        return value, value
    if len(value) not in (1, 2):
        raise refusal(name, "an integer or a pair of them", repr(value))
    return whole(name, value[0]), whole(name, value[-1])


def nms(iou_threshold: Any, score_threshold: Any, max_output: Any) -> tuple[float, float | None, int | None]:
    return (
        real("iou_threshold", iou_threshold),
        None if score_threshold is None else real("score_threshold", score_threshold),
        None if max_output is None else whole("max_output", max_output),
    )


def roi_align(spatial_scale: Any, sampling_ratio: Any, aligned: Any) -> tuple[float, int, bool]:
    return real("spatial_scale", spatial_scale), whole("sampling_ratio", sampling_ratio), flag("aligned", aligned)
