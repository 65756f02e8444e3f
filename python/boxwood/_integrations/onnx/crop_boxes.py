"""Upright crops as `RoiAlign` of the whole images in floats."""

from collections.abc import Sequence

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx import rois
from boxwood._integrations.onnx.graph import DataType, Value, cast, columns, constant, fixed, op, side, working_dtype


def crop_boxes(
    images: Value,
    boxes: Value,
    output_size: Sequence[Value],
    sampling_ratio: int,
    mean: Sequence[float],
    std: Sequence[float],
) -> Value:
    assert images.shape is not None
    assert boxes.shape is not None
    is_batch, size = len(images.shape) == 4, fixed("output_size", output_size)
    if boxes.shape[1] != 4 + is_batch:
        raise NotImplementedError("boxwood's crop_boxes has no standard ONNX form for rotated boxes")
    # Tracing ran no kernel, so nothing has checked the settings yet.
    boxwood.numpy.crop_boxes(
        np.zeros((1, 1, max(len(mean), len(std)))), np.zeros((0, 4)), size, sampling_ratio, mean, std
    )

    dtype, result_dtype = working_dtype(images), images.dtype if images.dtype.is_floating_point() else DataType.FLOAT
    table = cast(boxes, working_dtype(boxes))
    if not is_batch:
        images, table = op.Unsqueeze(images, [0]), op.Pad(table, [0, 1, 0, 0])
        table.dtype = working_dtype(boxes)
    maps = op.Transpose(op.Cast(images, to=dtype), perm=[0, 3, 1, 2])
    maps.dtype = dtype
    rows = rois.read(table, maps, 1.0)
    crops = _crops(maps, rows.images, rows.scaled(1.0, dtype), size, sampling_ratio, dtype)
    means, stds = (constant(np.reshape(values, (-1, 1, 1)), dtype) for values in (mean, std))
    return cast(rows.finish((crops - means) / stds, dtype, maps), result_dtype)


def _crops(maps: Value, images: Value, corners: Value, size: Sequence[int], ratio: int, dtype: DataType) -> Value:
    """A crop's samples end at the image's edge, and those of `RoiAlign` half a pixel further out.

    With a border of zeros, the node fades the outermost pixels out instead, which has no step that rounding could move.
    A crop differs from that only in the weights of the first and last rows and columns, so those are added.
    """
    padded, shifted = op.Pad(maps, [0, 0, 1, 1, 0, 0, 1, 1]), corners + constant(1, dtype)
    by_row, by_column = (
        _edge_weights(columns(corners, ends), op.Cast(side(maps, axis), to=dtype), size[axis - 2], ratio, dtype)
        for axis, ends in ((2, [1, 3]), (3, [0, 2]))
    )

    def line(axis: int, place: int) -> Value:
        """A row or a column of the padded image, pooled along its length."""
        is_across = np.array([axis == 3, axis == 2] * 2)
        box = shifted * constant(~is_across, dtype) + constant(is_across * [0, 0, 1, 1], dtype)
        bins = [1, size[1]] if axis == 2 else [size[0], 1]
        return rois.align(op.Gather(padded, [place], axis=axis), images, box, bins, ratio, aligned=True)

    crops = rois.align(padded, images, shifted, size, ratio, aligned=True)
    for place, down, across in zip((1, -2), by_row, by_column, strict=True):
        row = line(2, place)
        for other, weights in zip((1, -2), by_column, strict=True):
            corner = op.Gather(op.Gather(op.Gather(padded, [place], axis=2), [other], axis=3), images)
            row = row + corner * op.Unsqueeze(weights, [1, 2])
        crops = crops + row * op.Unsqueeze(down, [1, 3]) + line(3, place) * op.Unsqueeze(across, [1, 2])
    has_area = op.And(columns(corners, 2) > columns(corners, 0), columns(corners, 3) > columns(corners, 1))
    return op.Where(op.Unsqueeze(has_area, [1, 2, 3]), crops, constant(0, dtype))


def _edge_weights(ends: Value, pixels: Value, bins: int, ratio: int, dtype: DataType) -> tuple[Value, Value]:
    """What the first and the last of so many `pixels` lack in each bin, as `[K, bins]`. `ends` is `[K, 2]`."""
    start, half = columns(ends, [0]), constant(0.5, dtype)
    bin_size = (columns(ends, [1]) - start) / constant(bins, dtype)
    samples = constant(ratio, dtype) if ratio > 0 else op.Ceil(bin_size)
    starts, step = start + constant(np.arange(bins), dtype) * bin_size, bin_size / samples

    def lacking(offsets: Value) -> Value:
        """For bins that start so far inside an edge. A sample at x has the weight x + 1/2, and should have 0 or 1."""
        outer, edge, inner = (
            op.Min(op.Max(op.Ceil((constant(place, dtype) - offsets) / step - half), constant(0, dtype)), samples)
            for place in (-0.5, 0, 0.5)
        )
        faded = (inner - outer) * (offsets + (outer + inner) * half * step + half)
        return (inner - edge - faded) / samples

    return lacking(starts), lacking(pixels - starts - bin_size)
