"""Upright crops as `RoiAlign` of the whole images in floats."""

from collections.abc import Sequence

import numpy as np

import boxwood.numpy
from boxwood._integrations.onnx import rois
from boxwood._integrations.onnx.graph import DataType, Value, cast, constant, fixed, op, working_dtype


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

    dtype, result_dtype = working_dtype(images), DataType.FLOAT if images.dtype == DataType.UINT8 else images.dtype
    table = cast(boxes, working_dtype(boxes))
    if not is_batch:
        images, table = op.Unsqueeze(images, [0]), op.Pad(table, [0, 1, 0, 0])
        table.dtype = working_dtype(boxes)
    maps = op.Transpose(op.Cast(images, to=dtype), perm=[0, 3, 1, 2])
    maps.dtype = dtype
    rows = rois.read(table, maps, 1.0)
    crops = rois.align(maps, rows.images, rows.scaled(1.0, dtype), size, sampling_ratio, aligned=True)
    means, stds = (constant(np.reshape(values, (-1, 1, 1)), dtype) for values in (mean, std))
    return cast(rows.finish((crops - means) / stds, dtype, maps), result_dtype)
