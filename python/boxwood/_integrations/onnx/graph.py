"""Small pieces of graph that every family needs.

The exporter knows the dtype and the shape of a translation's arguments, but not of the values made from them. So
constants are given their dtype explicitly.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnxscript
from onnxscript import ir

from boxwood._errors import refusal

Value: TypeAlias = Any
"""A tensor in the graph. Arithmetic and comparisons between two of them record nodes."""

DataType: TypeAlias = ir.DataType
FLOAT, DOUBLE, INT32, INT64 = DataType.FLOAT, DataType.DOUBLE, DataType.INT32, DataType.INT64

op: Any = onnxscript.opset18
"""The oldest opset that the exporter writes."""


def working_dtype(*tensors: Value | None) -> DataType:
    """What the kernels compute in."""
    return DOUBLE if any(tensor is not None and tensor.dtype == DOUBLE for tensor in tensors) else FLOAT


def constant(numbers: Any, dtype: DataType) -> Value:
    return op.Constant(value=ir.tensor(np.asarray(numbers, dtype.numpy())))


def cast(tensor: Value, dtype: DataType) -> Value:
    return tensor if tensor.dtype == dtype else op.Cast(tensor, to=dtype)


def fixed(name: str, sizes: Sequence[Any]) -> list[int]:
    """Sizes that become attributes of a node."""
    if not all(isinstance(size, int) for size in sizes):
        raise refusal(name, "sizes that are fixed at export, as ONNX needs them", "a dynamic one")
    return list(sizes)


def side(tensor: Value, axis: int) -> Value:
    """The length of an axis, as `[1]`."""
    return op.Shape(tensor, start=axis, end=axis + 1)


def reshape(tensor: Value, *sides: Value | list[int]) -> Value:
    """Every side is spelled out, since ONNX cannot infer one for an empty tensor."""
    parts = [constant(part, INT64) if isinstance(part, list) else part for part in sides]
    return op.Reshape(tensor, op.Concat(*parts, axis=0), allowzero=1)


def columns(table: Value, which: int | list[int]) -> Value:
    return op.Gather(table, constant(which, INT64), axis=1)


def rows_where(condition: Value) -> Value:
    return op.Squeeze(op.NonZero(condition), [0])


def argsort(values: Value, dtype: DataType, descending: bool = False) -> Value:
    """The indices that sort a vector. ONNX gives ties to the lower index, and no place to NaN.

    `TopK` must be asked for at least one, and the vector may be empty. So it gets one more value, which comes last.
    """
    least, most = (
        (-np.inf, np.inf) if dtype.is_floating_point() else (np.iinfo(dtype.numpy()).min, np.iinfo(dtype.numpy()).max)
    )
    longer = op.Concat(values, constant([least if descending else most], dtype), axis=0)
    return op.Slice(op.TopK(longer, side(longer, 0), axis=0, largest=int(descending))[1], [0], [-1])
