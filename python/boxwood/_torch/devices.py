"""Which devices have kernels of ours, and how an operator runs on the others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

# AMD's GPUs are also called "cuda".
_CUDA_IS_NVIDIA = torch.version.hip is None


def has_kernels(first_argument: Tensor | list[Tensor]) -> bool:
    if isinstance(first_argument, Tensor):
        return first_argument.is_cpu or (first_argument.is_cuda and _CUDA_IS_NVIDIA)
    return not first_argument or has_kernels(first_argument[0])


def through_cpu(kernel: Callable[..., Any], *args: Any) -> Any:
    results = kernel(*tree_map_only(Tensor, Tensor.cpu, args))
    device = (args[0] if isinstance(args[0], Tensor) else args[0][0]).device
    return tree_map_only(Tensor, lambda result: result.to(device), results)
