"""Brings the arguments of `RleMasks` to the host, and into the forms that the native class takes."""

import sys
from typing import Any

import numpy as np

from boxwood import _arguments, _arrays, _formats, _shapes
from boxwood._arrays import Array
from boxwood._errors import refusal


def _is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_host(name: str, value: Any) -> Any:
    """A tensor stays one, so that it may be bfloat16, and is worked on by torch's threads."""
    if isinstance(value, list | tuple) and any(map(_is_tensor, value)):
        return [array(name, item) for item in value]
    if not _is_tensor(value):
        return value
    from boxwood._torch import attach, tensors  # noqa: F401 (the first tells the native module of torch)

    tensors.expect_real(name, value)
    if value.is_meta:
        raise refusal(name, "a tensor with data", "one on meta")
    return value.detach().cpu()


def _for_numpy(name: str, value: Any) -> Any:
    value = on_host(name, value)
    return (value.double() if value.is_floating_point() else value).numpy(force=True) if _is_tensor(value) else value


def array(name: str, value: Any) -> Array:
    """For an argument that is small."""
    return _arrays.array(name, _for_numpy(name, value))


def image(name: str, value: Any) -> Any:
    """An array or a tensor, for an argument that is large."""
    value = on_host(name, value)
    return value if _is_tensor(value) else _arrays.features(name, value)


def small_masks(masks: Any) -> tuple[Any, tuple[int, ...]]:
    """`[N, h, w]`, and the axes that N stands for."""
    masks = image("masks", masks)
    leading, planes = _shapes.stacked("masks", masks.shape, "[..., h, w]")
    return masks.reshape(planes), leading


def boxes(name: str, value: Any, leading: tuple[int, ...]) -> Array:
    for part in value if isinstance(value, list | tuple) else [value]:
        _formats.expect(name, part, _formats.ON_IMAGE)
    table = array(name, value)
    return table.reshape(_shapes.for_each_mask(name, table.shape, leading))


def labels(value: Any) -> Array | None:
    return _arrays.labels(_for_numpy("idxs", value))


def whole_numbers(name: str, value: Any, most: int) -> Array:
    numbers = array(name, value)
    wide = numbers.astype(np.float64)  # In a narrow float, `most` would be rounded up, or be infinite.
    wrong = numbers[~((wide >= 0) & (wide <= most) & (wide == np.floor(wide)))]
    if wrong.size or numbers.dtype.kind == "b":
        raise refusal(name, f"whole numbers from 0 to {most}", wrong[0] if wrong.size else "bools")
    return numbers.astype(np.int64)


def size(name: str, value: Any) -> tuple[int, int]:
    height, width = _arguments.pair(name, value)
    return _arguments.count(name, height), _arguments.count(name, width)


def index(value: Any) -> Any:
    """NumPy would take a tensor of one bool for the number 0 or 1."""
    if isinstance(value, tuple):
        return tuple(map(index, value))
    return _for_numpy("index", value)
