"""The same values, laid out in memory in other ways."""

import numpy as np
import torch


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def transposed(tensor):
    axes = list(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


def spaced(tensor):
    """Every other element of a larger tensor, along each axis, with junk between."""
    larger = tensor.new_full([2 * size + 1 for size in tensor.shape], torch.nan if tensor.is_floating_point() else 99)
    return larger[(slice(1, None, 2),) * tensor.ndim].copy_(tensor)


def cropped_channels_last(tensor):
    larger = channels_last(tensor.new_full([size + 2 for size in tensor.shape], 99))
    return larger[(slice(1, -1),) * tensor.ndim].copy_(tensor)


def lazily_negated(tensor):
    return torch._neg_view(-tensor)


def wild_unit_strides(tensor):
    """The stride of an axis of size 1 may be anything."""
    strides = [2**40 + 1 if size == 1 else stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.as_strided(tensor.shape, strides)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def reversed_strides(array):
    return np.flip(np.flip(array).copy())


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def packed_field(array):
    """A field of a packed record, whose strides are not a whole number of elements."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


TENSOR_LAYOUTS = [channels_last, transposed, spaced, cropped_channels_last, lazily_negated]
ARRAY_LAYOUTS = [np.asfortranarray, read_only, reversed_strides, unaligned, packed_field, big_endian]
# The forms of a feature map that RoI kernels tell apart: its channels and its memory format.
MAP_FORMS = {
    "narrow": (4, torch.contiguous_format),
    "wide": (36, torch.contiguous_format),
    "nhwc": (36, torch.channels_last),
}
