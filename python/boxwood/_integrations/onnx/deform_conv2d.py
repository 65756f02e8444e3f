"""Deformable convolution as `DeformConv`, whose layouts are boxwood's."""

from collections.abc import Sequence
from typing import Any

import onnxscript.evaluator

from boxwood._errors import refusal
from boxwood._integrations.onnx.graph import Value, cast, fixed, working_dtype

_op: Any = onnxscript.opset19


def deform_conv2d(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    stride: Sequence[Value],
    padding: Sequence[Value],
    dilation: Sequence[Value],
) -> Value:
    recorder: Any = onnxscript.evaluator.default()
    if recorder.opset.version < _op.version:
        raise refusal("opset_version", f"{_op.version} or later, for deform_conv2d", "an older one")
    (channels,), (shifts,) = fixed("input's channels", input.shape[1:2]), fixed("offset's channels", offset.shape[1:2])
    group_channels, *kernel = fixed("weight", weight.shape[1:])
    top, bottom, left, right = fixed("padding", padding)
    dtype = working_dtype(input, offset, weight, bias, mask)
    output = _op.DeformConv(
        *(None if tensor is None else cast(tensor, dtype) for tensor in (input, weight, offset, bias, mask)),
        dilations=fixed("dilation", dilation),
        group=channels // group_channels,
        kernel_shape=kernel,
        offset_group=shifts // (2 * kernel[0] * kernel[1]),
        pads=[top, left, bottom, right],
        strides=fixed("stride", stride),
    )
    return cast(output, input.dtype)
