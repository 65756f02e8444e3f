"""Brings NumPy arguments into a form that DLPack can carry, and allocates results."""

import math
import reprlib
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from boxwood import _arguments, _formats, _shapes
from boxwood._errors import InputError, refusal

Array: TypeAlias = NDArray[Any]

_PIL_MODES = {"P": "RGB", "PA": "RGBA", "CMYK": "RGB", "LAB": "RGB", "1": "L", "I": "F"}
_EXPORTS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
# The usual dtypes go by with the fewest questions, because the smallest calls take three microseconds.
_USUAL = (
    frozenset(map(np.dtype, ["float32", "float64", "int64", "uint8", "bool"])) if _EXPORTS_READ_ONLY else frozenset()
)
_dtype_named = cache(np.dtype)


def array(name: str, value: Any) -> Array:
    """`value` itself if it is an array of numbers that can be exported, else a copy that is."""
    if type(value) is ndarray and value.dtype in _USUAL and value.flags.aligned:
        return value
    values: Array = value if type(value) is ndarray else _converted(name, value)
    dtype = values.dtype
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        values = _from_objects(name, values) if dtype.kind == "O" else values
        if not _is_supported(dtype := values.dtype):
            raise refusal(name, "floats of 16 to 64 bits, or integers", dtype)
    # A field of a packed record array is not aligned, and its strides are not whole elements.
    if dtype.isnative and values.flags.aligned and (_EXPORTS_READ_ONLY or values.flags.writeable):
        return values
    return values.astype(dtype.newbyteorder("="))


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy has no bfloat16 of its own, but takes that of `ml_dtypes`."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def _is_supported(dtype: np.dtype[Any]) -> bool:
    return (dtype.kind in "iub" or is_float(dtype)) and dtype.itemsize <= 8


def _has_masked(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_masked(item) for item in value if type(item) not in (float, int))
    return isinstance(value, ndarray) and type(value) is not ndarray and np.ma.is_masked(value)


def _converted(name: str, value: Any) -> Array:
    if _has_masked(value):
        raise refusal(name, "an array without masked entries", f"a {type(value).__name__} that has some")
    try:
        only_exports = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        values = np.from_dlpack(value) if only_exports else np.asarray(value)
        # A missing value in a nullable column has become NaN, which would rank first.
        if not isinstance(value, list | tuple) and values.dtype.kind == "f" and np.isnan(values).any():
            _refuse_missing(name, value)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        kind = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        raise refusal(name, "an array of numbers", f"a {kind} that NumPy cannot convert ({error})") from None
    return values


def _refuse_missing(name: str, column: Any) -> None:
    """pandas shows missing values among objects. Libraries built on Arrow only count them."""
    _from_objects(name, np.asarray(column, dtype=object))
    for part in getattr(column, "itercolumns", lambda: [column])():
        nulls = getattr(part, "null_count", 0)
        if count := np.asarray(nulls() if callable(nulls) else nulls).sum():
            raise refusal(name, "an array of numbers", f"a {type(column).__name__} with missing values ({count})")


def _from_objects(name: str, objects: Array) -> Array:
    items = objects.ravel().tolist()
    for item in items:
        if not isinstance(item, Real | Decimal | np.bool_):
            raise refusal(name, "an array of numbers", f"one that holds {reprlib.repr(item)}")
    # Integers stay integers, unless they are too large.
    values = np.array(items)
    try:
        return (values.astype(np.float64) if values.dtype.kind == "O" else values).reshape(objects.shape)
    except (OverflowError, ValueError) as error:
        raise refusal(name, "numbers that float64 can hold", f"one that it cannot ({error})") from None


def formatted(name: str, value: Any, fmt: str) -> Array:
    """Like `array`, for boxes that will be read as `fmt`."""
    if isinstance(value, list | tuple):
        for item in value if value and type(value[0]) not in (list, tuple, float, int) else ():
            _formats.expect(name, item, fmt)
    elif type(value) is not ndarray:
        _formats.expect(name, value, fmt)
    return array(name, value)


def table(name: str, value: Any, columns: int, fmt: str = "xyxy") -> Array:
    """Like `formatted`, but an empty list or frame is a table with no rows."""
    rows = array(name, value) if type(value) is ndarray else formatted(name, value, fmt)
    return rows.reshape(0, columns) if not rows.size and rows.shape in ((0,), (0, 0)) else rows


def stack_of_masks(masks: Array, like: Array) -> Array:
    """An empty list is no masks, of the size that `like` has, if any."""
    return masks.reshape(0, *(like.shape[-2:] if like.ndim >= 3 else (0, 0))) if masks.shape == (0,) else masks


def labels(value: Any) -> Array | None:
    """`idxs`, with a number in place of each class name."""
    if value is None:
        return None
    values = value if type(value) is ndarray else _converted("idxs", value)
    kind = values.dtype.kind
    if not (kind in "UST" or (kind == "O" and any(isinstance(item, str) for item in values.flat))):
        return array("idxs", values)
    # In a list of names, NumPy would spell out whatever is not one.
    if kind == "O" or isinstance(value, list | tuple):
        for item in np.asarray(value, dtype=object).flat:
            if not isinstance(item, str | bytes):
                raise refusal("idxs", "numbers or class names", f"names, and among them {reprlib.repr(item)}")
    return np.unique(values, return_inverse=True)[1].reshape(values.shape)


def features(name: str, value: Any) -> Array:
    """Like `array`, but nested lists are floats even if written without a decimal point."""
    values = array(name, value)
    return values.astype(np.float64) if isinstance(value, (list, tuple)) and values.dtype.kind in "iu" else values


def rois(boxes: Any, features: Array, name: str = "input", numbers: int = 4) -> Array:
    """A `[K, 1 + numbers]` table, from one or from a list with an `[L, numbers]` table for each image."""
    if not isinstance(boxes, (list, tuple)):
        return table("boxes", boxes, 1 + numbers, _formats.of_rois(numbers))
    tables = [table("boxes", entry, numbers, _formats.of_rois(numbers)) for entry in boxes]
    if tables and all(entry.ndim < 2 for entry in tables):
        return array("boxes", boxes)
    _shapes.check_box_list([entry.shape for entry in tables], features.shape, name, numbers)
    for entry in tables:
        if entry.dtype.kind == "b":
            raise refusal("boxes", "real numbers", entry.dtype)
    filled = [entry for entry in tables if len(entry)]
    if any(entry.dtype == np.float64 or (entry.dtype == np.uint64 and entry.max() >> 63) for entry in filled):
        dtype: type[np.generic] = np.float64
    else:
        # float32 would round large integers.
        dtype = np.int64 if all(entry.dtype.kind in "iu" for entry in filled) else np.float32
    joined = np.empty((sum(map(len, tables)), 1 + numbers), dtype)
    if filled:
        joined[:, 0] = np.repeat(np.arange(len(tables)), [len(entry) for entry in tables])
        np.concatenate(filled, out=joined[:, 1:], casting="unsafe")
    return joined


def in_colour(image: Any) -> Any:
    """What NumPy makes of a PIL image in these modes is not its colours, or not a dtype that can be cropped."""
    mode = getattr(image, "mode", None)
    true_mode = _PIL_MODES.get(mode) if isinstance(mode, str) else None
    return image.convert(true_mode) if true_mode else image


def _images(images: Any, channels_first: bool | None) -> Array:
    if not isinstance(images, (list, tuple)):
        return array("images", images if type(images) is ndarray else in_colour(images))
    stacked = array("images", [in_colour(image) for image in images])
    if stacked.ndim == 3 and not channels_first and not isinstance(images[0], list | tuple):
        stacked = stacked[..., None]  # Grey frames, and not the rows of one.
    # Numbers that are written out are floats, but a list of frames keeps their dtype.
    return stacked.astype(np.float64) if stacked.dtype.kind in "iu" and stacked.itemsize > 2 else stacked


def _with_channels_last(images: Array, channels_first: bool | None) -> Array:
    return np.moveaxis(images, -3, -1) if channels_first and images.ndim > 2 else np.atleast_3d(images)


def frames(images: Any, channels_first: Any) -> list[Array]:
    """Images or batches of them, each of its own size, with their channels last."""
    is_several = isinstance(images, list | tuple) and not (images and isinstance(images[0], list | tuple | int | float))
    found = []
    for each in images if is_several else [images]:
        is_planar = _arguments.channels_first(each, channels_first)
        pixels = _images(each, is_planar)
        _shapes.check_images(pixels.shape, None, is_planar)
        found.append(_with_channels_last(pixels, is_planar))
    return found


def crop_inputs(images: Any, boxes: Any, rotated: bool, channels_first: bool | None) -> tuple[Array, Array]:
    """One image and its table of boxes, or a batch and a table whose rows start with the index of their image."""
    images, numbers = _images(images, channels_first), 4 + rotated
    is_list = isinstance(boxes, (list, tuple))
    tables = [table("boxes", each, numbers, _formats.of_rois(numbers)) for each in (boxes if is_list else [boxes])]
    if is_list and tables and all(entry.ndim < 2 for entry in tables):
        is_list, tables = False, [array("boxes", boxes)]
    _shapes.check_images(images.shape, None if is_list else tables[0].shape, channels_first)
    for entry in tables:
        _shapes.check_crop_table(entry.shape, rotated)
    images = _with_channels_last(images, channels_first)
    if not is_list:
        return images[0] if images.ndim == 4 else images, tables[0]
    batch = images if images.ndim == 4 else images[None]
    return batch, rois(tables, batch, "images", numbers)


def normalising(frames: list[Array], mean: Any, std: Any) -> tuple[list[Array], list[float], list[float], bool]:
    """The frames to read, the means, the deviations, and whether the operator is to reverse the channels."""
    means, stds = _arguments.per_channel("mean", mean), _arguments.per_channel("std", std)
    if any(frame.dtype.kind in "iu" for frame in frames):
        _arguments.expect_pixel_units(means, stds)
    # A negative stride would cost a copy of the frame, and `frame[..., ::-1]` is how people turn BGR into RGB.
    is_reversed = all(frame.strides[-1] < 0 for frame in frames)
    return [frame[..., ::-1] for frame in frames] if is_reversed else frames, means, stds, is_reversed


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    try:
        return np.zeros(shape, dtype)
    except (MemoryError, ValueError):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raise MemoryError(f"cannot allocate {size:,} bytes for a result of shape {list(shape)}") from None


def allocate(first: Array, shape: tuple[int, ...], dtype_name: str | None, channels_last: bool, zeroed: bool) -> Array:
    """A result that the crate asks for. It has the dtype of `first` unless another is named."""
    dtype = _dtype_named(dtype_name) if dtype_name else first.dtype
    if channels_last:
        return np.empty((shape[0], shape[2], shape[3], shape[1]), dtype).transpose(0, 3, 1, 2)
    return zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
