"""The dtypes that decompositions compute in."""

import torch
from torch import Tensor


def working_dtype(*tensors: Tensor | None) -> torch.dtype:
    """What the kernels compute in."""
    return torch.float64 if any(t is not None and t.dtype == torch.float64 for t in tensors) else torch.float32


def overlap_dtype(boxes1: Tensor, boxes2: Tensor) -> torch.dtype:
    first, second = (boxes.dtype if boxes.is_floating_point() else torch.float32 for boxes in (boxes1, boxes2))
    return torch.promote_types(first, second)


def has_float64(device: torch.device) -> bool:
    return bool(torch.xpu.get_device_properties(device).has_fp64) if device.type == "xpu" else device.type != "mps"


def wide(tensor: Tensor) -> Tensor:
    """In float64, where the device has it. Only boxes far beyond the map need so much."""
    return tensor.to(torch.float64 if has_float64(tensor.device) else torch.float32)


def beyond_autocast(tensor: Tensor) -> Tensor:
    """An operand of a matrix product, in a dtype that autocast leaves alone if that is on.

    Switching autocast off would not be enough: `torch.func` switches it on again, and so it stays for any backward.
    """
    is_on = torch.amp.is_autocast_available(tensor.device.type) and torch.is_autocast_enabled(tensor.device.type)
    return wide(tensor) if is_on else tensor
