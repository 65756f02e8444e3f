"""Which devices have kernels of ours, and how an operator runs on the others."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from boxwood._torch import trust
from boxwood._torch.nesting import flatten, map_tensors

_Result = TypeVar("_Result")

# AMD's GPUs are also called "cuda".
_CUDA_IS_NVIDIA = torch.version.hip is None


def is_on_card(tensor: Tensor) -> bool:
    return tensor.is_cuda and _CUDA_IS_NVIDIA


def is_on_cpu(first_argument: Tensor | list[Tensor] | None) -> bool:
    """A missing tensor counts as being there, so that the kernel refuses it by name."""
    if isinstance(first_argument, Tensor):
        return first_argument.is_cpu
    return all(tensor.is_cpu for tensor in first_argument or ())


def has_kernels(operator: str, first_argument: Tensor | list[Tensor], may_try: bool = True) -> bool:
    """On a card, this runs the operator's trial if it is due. A caller whose tensors may be fake passes False."""
    if isinstance(first_argument, Tensor):
        return first_argument.is_cpu or (is_on_card(first_argument) and trust.allows(operator, first_argument, may_try))
    return not first_argument or has_kernels(operator, first_argument[0], may_try)


def through_cpu(kernel: Callable[..., _Result], *args: object) -> _Result:
    results, device = kernel(*map_tensors(Tensor.cpu, args)), flatten(args)[0].device
    moved: _Result = map_tensors(lambda result: result.to(device), results)
    return moved
