"""The trial of another library's deformable attention, for `trial.py` to run."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from boxwood import ops


def agrees_with_our_operator(copy: Callable[..., Any]) -> bool:
    """A signature says nothing of padding or alignment, which a later version or a model's own code may change."""
    shapes, generator = [(3, 4), (2, 1)], torch.Generator().manual_seed(0)
    value, locations, weights = (
        1.4 * torch.rand(size, generator=generator, dtype=torch.float32) - 0.2
        for size in [(1, 14, 2, 2), (1, 5, 2, 2, 3, 2), (1, 5, 2, 2, 3)]
    )
    expected = ops.ms_deform_attn(value, shapes, locations, weights)
    names = inspect.signature(copy).parameters
    if "im2col_step" in names:
        actual = copy(value, torch.tensor(shapes), shapes, torch.tensor([0, 12]), locations, weights, 64)
    elif "num_points_list" in names:
        actual = copy(value, shapes, locations.flatten(3, 4), weights.flatten(3, 4), [3, 3], "default")
    else:
        actual = copy(value, shapes, locations, weights)
    return actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-4)
