"""What the RoI operators share: reading the table of boxes, the `RoiAlign` node, and finishing the result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx.graph import (
    INT64,
    DataType,
    Value,
    cast,
    columns,
    constant,
    fixed,
    op,
    side,
    working_dtype,
)

# In pixels of the map. Runtimes turn corners and sides into 32-bit integers without checking them.
_FARTHEST = 2**29


class Rois(NamedTuple):
    """`[K]` rows. One with a bad image index or coordinate is not `usable`, and is all zeros: no node ever sees it."""

    usable: Value
    images: Value
    corners: Value  # `[K, 4]`, not yet scaled
    dtype: DataType

    def scaled(self, scale: float, dtype: DataType) -> Value:
        """The corners in pixels. The nodes' own `spatial_scale` would be a float32, even for float64 maps."""
        return cast(self.corners, dtype) * constant(scale, dtype)

    def finish(self, pooled: Value, dtype: DataType, features: Value) -> Value:
        """`pooled`, which is in `dtype`, with NaN in unusable rows and in the dtype of the features."""
        factors = op.Where(self.usable, constant(1, dtype), constant(np.nan, dtype))
        return cast(pooled * op.Unsqueeze(factors, [1, 2, 3]), features.dtype)


def read(boxes: Value, features: Value, scale: float) -> Rois:
    dtype = working_dtype(boxes)
    table, zero = cast(boxes, dtype), constant(0, dtype)
    images, corners = columns(table, 0), columns(table, [1, 2, 3, 4])
    is_near = op.Abs(corners * constant(scale, dtype)) < constant(_FARTHEST, dtype)
    all_near = op.ReduceSum(cast(is_near, dtype), [1], keepdims=0) >= constant(4, dtype)
    usable = op.And(all_near, op.And(images >= zero, images < cast(side(features, 0), dtype)))
    usable = op.And(usable, op.Floor(images) >= images)
    images, corners = op.Where(usable, images, zero), op.Where(op.Unsqueeze(usable, [1]), corners, zero)
    return Rois(usable, cast(images, INT64), corners, dtype)


def check(output_size: Sequence[Value], scale: float, sampling_ratio: int = 0) -> list[int]:
    """The output size, if the kernels would accept these settings. Tracing ran none of them."""
    size = fixed("output_size", output_size)
    boxwood.numpy.roi_align(np.zeros((1, 1, 1, 1)), np.zeros((0, 5)), size, scale, sampling_ratio)
    return size


def align(maps: Value, images: Value, corners: Value, size: Sequence[int], ratio: int, aligned: bool) -> Value:
    """`roi_align` of corners that are in pixels."""
    if aligned and ratio <= 0:
        # An inverted side has no samples, like a flat one. onnxruntime fails on a negative number of them.
        corners = op.Max(corners, columns(corners, [0, 1, 0, 1]))
    return op.RoiAlign(
        maps,
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(ratio, 0),
    )


def whole_pixels(corners: Value) -> Value:
    """Rounded half away from zero. `Round` goes to even, and adding a half would itself round."""
    distances = op.Abs(corners)
    fractions = distances - (below := op.Floor(distances))
    return op.Sign(corners) * (below + op.Floor(fractions + fractions))
