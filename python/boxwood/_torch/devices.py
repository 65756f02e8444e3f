"""Which devices have kernels of ours, and how an operator runs on the others."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from boxwood._torch.nesting import flatten, map_tensors

_Result = TypeVar("_Result")

# AMD's GPUs are also called "cuda".
_CUDA_IS_NVIDIA = torch.version.hip is None


def has_kernels(first_argument: Tensor | list[Tensor]) -> bool:
    if isinstance(first_argument, Tensor):
        return first_argument.is_cpu or (first_argument.is_cuda and _CUDA_IS_NVIDIA)
    return not first_argument or has_kernels(first_argument[0])


def through_cpu(kernel: Callable[..., _Result], *args: object) -> _Result:
    results, device = kernel(*map_tensors(Tensor.cpu, args)), flatten(args)[0].device
    moved: _Result = map_tensors(lambda result: result.to(device), results)
    return moved
