"""Small tables on their way between a device and the host, and work on them whose shapes depend on the data."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Integers: TypeAlias = NDArray[np.int64]


def on_host(*tensors: Tensor) -> list[NDArray[np.float64]]:
    """They travel together, so a GPU is waited for once."""
    joined = torch.cat([tensor.detach().flatten().double() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def beside(array: NDArray[Any], like: Tensor) -> Tensor:
    """On the device of `like`. A blocking copy would wait for the GPU."""
    return torch.from_numpy(array).to(like.device, non_blocking=True)


def row_beside(numbers: Sequence[float], like: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Like `beside`, for Python's numbers."""
    return torch.tensor(numbers, dtype=dtype, device="cpu").to(like.device, non_blocking=True)


def starts_of_runs(*keys: NDArray[Any]) -> Integers:
    """Where any of the `keys`, which are equally long, differs from the entry before."""
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([np.ones(len(keys[0][:1]), bool), changes]))


def ranges(starts: Integers, counts: Integers) -> Integers:
    """So many numbers from each start on, joined."""
    numbers: Integers = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return numbers
