"""A height and a width, given as one number or two, in eager code and TorchScript alike."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from boxwood import _arguments

if TYPE_CHECKING:
    Pair = int | Sequence[int]
else:
    # As TorchScript can read it.
    Pair = int | tuple[int, int] | list[int]


def read(name: str, value: Pair) -> list[int]:
    if not torch.jit.is_scripting():
        return list(_arguments.pair(name, value))
    if isinstance(value, int):
        return [value, value]
    if isinstance(value, list):
        # Any other length is for the operator to refuse.
        return value * 2 if len(value) == 1 else value
    return [value[0], value[1]]
