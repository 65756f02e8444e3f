"""Checks that arguments are tensors, and makes fake results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from boxwood import _formats, _shapes
from boxwood._arrays import Array
from boxwood._errors import refusal

if TYPE_CHECKING:
    from boxwood._rle import RleMasks

    Masks = Tensor | RleMasks
else:
    # As TorchScript can read it.
    Masks = Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def expect(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise refusal(name, "a tensor", type(value).__name__)


def expect_optional(name: str, value: object) -> None:
    if value is not None:
        expect(name, value)


def expect_boxes(name: str, boxes: object, fmt: str = "xyxy") -> None:
    """`fmt` is how they are going to be read."""
    if type(boxes) is not Tensor:
        expect(name, boxes)
        _formats.expect(name, boxes, fmt)


def expect_detections(boxes: object, scores: object, idxs: object, fmt: str = "xyxy") -> None:
    if type(boxes) is Tensor and type(scores) is Tensor and (idxs is None or type(idxs) is Tensor):
        return  # On few boxes, each further call is a per cent of the whole.
    expect_boxes("boxes", boxes, fmt)
    expect("scores", scores)
    expect_optional("idxs", idxs)


def expect_real(name: str, tensor: Tensor) -> None:
    """Refuses what torch could not convert or combine for us."""
    if type(tensor) is Tensor and tensor.dtype in FLOATS and tensor.layout is torch.strided and not tensor.is_nested:
        return
    expect(name, tensor)
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided or tensor.is_nested or is_float8:
        raise refusal(name, "a dense tensor of real numbers", f"{tensor.layout} of {tensor.dtype}")


def expect_features(name: str, features: Tensor) -> None:
    """Refuses what no result can be modelled on."""
    if features.layout != torch.strided or features.is_nested:
        raise refusal(name, "a dense tensor", "a nested one" if features.is_nested else features.layout)
    if not features.is_floating_point():
        raise refusal(name, "float16, bfloat16, float32 or float64", features.dtype)


def table(boxes: Tensor, columns: int) -> Tensor:
    """`torch.tensor([])` is a table with no rows."""
    return boxes.reshape(0, columns) if boxes.ndim == 1 and boxes.numel() == 0 else boxes


def stack_of_masks(masks: Tensor, like: Tensor) -> Tensor:
    """`torch.tensor([])` is no masks, of the size that `like` has, if any."""
    if masks.ndim != 1 or masks.numel() != 0:
        return masks
    return masks.reshape(0, like.shape[-2], like.shape[-1]) if like.ndim >= 3 else masks.reshape(0, 0, 0)


def beside(result: Array, *arguments: object) -> Tensor:
    """`result`, on the device of the first of `arguments` that is a tensor."""
    return torch.from_numpy(result).to(next((each.device for each in arguments if isinstance(each, Tensor)), "cpu"))


def is_channels_last(features: Tensor) -> bool:
    return bool(_shapes.is_channels_last(features.shape, features.stride()))


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device, channels_last: bool) -> Tensor:
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(*shape, dtype=dtype, device=device, memory_format=memory_format)


def like(features: Tensor, shape: Sequence[int]) -> Tensor:
    """An `[N, C, H, W]` result with the dtype, the device and the layout of `features`."""
    if is_channels_last(features):
        return empty(shape, features.dtype, features.device, channels_last=True)
    return features.new_empty(shape)


def gradient_of(tensor: Tensor) -> Tensor:
    return like(tensor, tensor.shape) if tensor.ndim == 4 else tensor.new_empty(tensor.shape)


def resampled(masks: Tensor, shape: Sequence[int], threshold: float | None) -> Tensor:
    if threshold is None:
        expect_features("masks", masks)
    expect_real("masks", masks)
    return masks.new_empty(shape, dtype=masks.dtype if threshold is None else torch.bool)
