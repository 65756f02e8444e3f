"""The rules for `torch.func.vmap`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map


def looping(operator: Callable[..., Any], info: Any, in_dims: Any, *args: Any) -> tuple[Any, int]:
    """One call for each item of the batch. Each is parallel inside."""

    def item(index: int, arg: Any, dim: int | None) -> Any:
        if dim is None:
            return arg
        # An empty batch still needs the shapes of one item's results, and its sum is such an item.
        return arg.select(dim, index) if info.batch_size else arg.sum(dim, dtype=arg.dtype)

    def stacked(*results: Tensor) -> Tensor:
        return torch.stack(results)[: info.batch_size]

    items = [
        tree_map(lambda arg, dim, index=index: item(index, arg, dim), args, in_dims)
        for index in range(max(info.batch_size, 1))
    ]
    return tree_map(stacked, *(operator(*item) for item in items)), 0


def refusing(operator: Callable[..., Any], *_call: Any) -> Any:
    raise RuntimeError(f"{operator} cannot be used under vmap: the length of its result depends on the data")
