"""Allocates the results that the crate asks for."""

from functools import cache, partial

import torch
from torch import Tensor

from boxwood import _arrays

_dtype_named = cache(partial(getattr, torch))


def allocate(first: Tensor, shape: tuple[int, ...], dtype_name: str | None, channels_last: bool, zeros: bool) -> Tensor:
    """A tensor on the device of `first`, and of its dtype unless another is named."""
    if not (channels_last or zeros):
        # torch parses separate numbers faster than a sequence.
        return first.new_empty(*shape, dtype=_dtype_named(dtype_name)) if dtype_name else first.new_empty(*shape)
    dtype = _dtype_named(dtype_name) if dtype_name else first.dtype
    if zeros:
        # torch cannot allocate zeros without writing them, and NumPy can.
        return torch.from_numpy(_arrays.zeros(shape, f"i{dtype.itemsize}")).view(dtype)
    return torch.empty(*shape, dtype=dtype, device=first.device, memory_format=torch.channels_last)
