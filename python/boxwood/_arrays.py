"""Brings NumPy arguments into a form that DLPack can carry, and allocates results."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxwood import _shapes
from boxwood._errors import refusal

Array: TypeAlias = NDArray[Any]

_EXPORTS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def array(name: str, value: Any) -> Array:
    """`value` itself if it can be exported, else a copy that can."""
    if type(value) is not np.ndarray:
        try:
            value = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise refusal(name, "an array of numbers", f"a {type(value).__name__} that is none ({error})") from None
    # A field of a packed record array is not aligned, and its strides are not whole elements.
    if value.dtype.isnative and value.flags.aligned and (_EXPORTS_READ_ONLY or value.flags.writeable):
        return value  # type: ignore[no-any-return]
    return value.astype(value.dtype.newbyteorder("="))  # type: ignore[no-any-return]


def table(name: str, value: Any, columns: int) -> Array:
    """Like `array`, but an empty list is a table with no rows."""
    rows = array(name, value)
    return rows.reshape(0, columns) if rows.ndim == 1 and not rows.size else rows


def optional(name: str, value: Any) -> Array | None:
    return None if value is None else array(name, value)


def features(name: str, value: Any) -> Array:
    """Like `array`, but nested lists are floats even if written without a decimal point."""
    values = array(name, value)
    return values.astype(np.float64) if isinstance(value, list | tuple) and values.dtype.kind in "iu" else values


def rois(boxes: Any, features: Array, name: str = "input", numbers: int = 4) -> Array:
    """A `[K, 1 + numbers]` table, from one or from a list with an `[L, numbers]` table for each image."""
    if not isinstance(boxes, list | tuple):
        return table("boxes", boxes, 1 + numbers)
    tables = [table("boxes", entry, numbers) for entry in boxes]
    if tables and all(entry.ndim < 2 for entry in tables):
        return array("boxes", boxes)
    _shapes.check_box_list([entry.shape for entry in tables], features.shape, name, numbers)
    for entry in tables:
        if entry.dtype.kind not in "fiu":
            raise refusal("boxes", "real numbers", entry.dtype)
    is_double = any(entry.dtype == np.float64 and len(entry) for entry in tables)
    joined = np.empty((sum(map(len, tables)), 1 + numbers), np.float64 if is_double else np.float32)
    if tables:
        joined[:, 0] = np.repeat(np.arange(len(tables)), [len(entry) for entry in tables])
        np.concatenate(tables, out=joined[:, 1:])
    return joined


def like(features: Array, shape: Sequence[int]) -> Array:
    """An `[N, C, H, W]` result with the dtype and the layout of `features`."""
    if _shapes.is_channels_last(features.shape, features.strides, features.itemsize):
        return np.empty((shape[0], shape[2], shape[3], shape[1]), features.dtype).transpose(0, 3, 1, 2)
    return np.empty(shape, features.dtype)
