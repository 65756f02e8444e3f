"""Images and their normalisation, as crops and letterboxes take them. TorchScript can compile what they need of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions.precision import working_dtype
from boxwood._errors import refusal
from boxwood._torch import tensors

if TYPE_CHECKING:
    Numbers = float | Sequence[float] | Tensor
else:
    # As TorchScript can read it.
    Numbers = float | int | list[float]


def expect(images: Tensor) -> None:
    tensors.expect_real("images", images)
    if not (images.is_floating_point() or images.dtype in (torch.uint8, torch.uint16, torch.int16)):
        raise refusal("images", "uint8, uint16, int16 or floats", images.dtype)


def with_channels_last(images: Tensor, channels_first: bool | None) -> Tensor:
    if images.ndim == 2:
        return images.unsqueeze(2)
    return images.movedim(-3, -1) if channels_first is not None and channels_first else images


def numbers(name: str, value: Numbers) -> list[float]:
    if not torch.jit.is_scripting():
        return _arguments.per_channel(name, value)
    if isinstance(value, list):
        return value
    return [float(value)] if isinstance(value, int) else [value]  # type: ignore[list-item]


def are_unreadable(mean: Numbers, std: Numbers) -> bool:
    """A compiler cannot read the numbers in an array to make settings of them."""
    is_array = isinstance(mean, (Tensor, np.ndarray)) or isinstance(std, (Tensor, np.ndarray))
    return is_array and torch.compiler.is_compiling()


def normalised(images: Tensor, mean: Numbers, std: Numbers) -> Tensor:
    """For `[N, C, H, W]`, if the numbers `are_unreadable`."""
    dtype = working_dtype(images)
    means, stds = (
        torch.as_tensor(values, dtype=dtype, device=images.device).reshape(-1, 1, 1) for values in (mean, std)
    )
    _shapes.check_normalisation(images.shape[1], len(means), len(stds))
    return ((images - means.detach()) / stds.detach()).to(images.dtype)
