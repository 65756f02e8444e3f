"""The dtypes that decompositions compute in."""

import torch
from torch import Tensor


def working_dtype(*tensors: Tensor | None) -> torch.dtype:
    """What the kernels compute in."""
    return torch.float64 if any(t is not None and t.dtype == torch.float64 for t in tensors) else torch.float32


def has_float64(device: torch.device) -> bool:
    return bool(torch.xpu.get_device_properties(device).has_fp64) if device.type == "xpu" else device.type != "mps"


def wide(tensor: Tensor) -> Tensor:
    """In float64, where the device has it. Only boxes far beyond the map need so much."""
    return tensor.to(torch.float64 if has_float64(tensor.device) else torch.float32)
