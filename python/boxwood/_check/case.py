"""One call to check, and random input for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from boxwood import ops


@dataclass(frozen=True)
class Case:
    """Both functions take the `features`, which get gradients, and then the `others`, which get none."""

    name: str
    operator: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    features: list[Tensor]
    others: list[Tensor]

    @property
    def layouts(self) -> list[torch.memory_format]:
        return [torch.contiguous_format, torch.channels_last] if self.features else [torch.contiguous_format]

    def tensors(self, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """The features and the others, with their floats in `dtype`."""
        others = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in self.others]
        return [tensor.to(dtype) for tensor in self.features], others


def plain_case(
    name: str, reference: Callable[..., Tensor], features: list[Tensor], others: list[Tensor], **settings: object
) -> Case:
    """For an operator and a reference that take the same arguments. `name` starts with the operator's."""
    operator = getattr(ops, name.split()[0])
    return Case(name, partial(operator, **settings), partial(reference, **settings), features, others)


class Draw:
    """The same random tensors on every machine."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float32)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float32)

    def boxes(self, count: int) -> Tensor:
        """With sides of 1 to 64, on and around an image of 56 x 44."""
        centres, halves = self.uniform(count, 2) * torch.tensor([72, 60]) - 8, 64 ** self.uniform(count, 2) / 2
        return torch.cat([centres - halves, centres + halves], 1)

    def rotated_boxes(self, count: int) -> Tensor:
        near, far = self.boxes(count).chunk(2, 1)
        return torch.cat([(near + far) / 2, far - near, 360 * self.uniform(count, 1)], 1)
