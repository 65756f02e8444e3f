"""The rules for `torch.func.vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from boxwood._torch.nesting import Arguments, map_nested


class _Batch(Protocol):
    batch_size: int


def looping(operator: Callable[..., object], batch: _Batch, in_dims: Arguments, *args: object) -> tuple[object, int]:
    """One call for each item of the batch. Each is parallel inside."""

    def item(index: int, arg: Any, dim: int | None) -> object:
        if dim is None:
            return arg
        # An empty batch still needs the shapes of one item's results, and its sum is such an item.
        return arg.select(dim, index) if batch.batch_size else arg.sum(dim, dtype=arg.dtype)

    def stacked(*results: Tensor) -> Tensor:
        return torch.stack(results)[: batch.batch_size]

    items = [map_nested(partial(item, index), args, in_dims) for index in range(max(batch.batch_size, 1))]
    return map_nested(stacked, *(operator(*item) for item in items)), 0


def refusing(operator: Callable[..., object], *_call: object) -> NoReturn:
    raise RuntimeError(f"{operator} cannot be used under vmap: the length of its result depends on the data")
