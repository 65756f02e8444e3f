"""What the row files draw the sweep's random shapes with. Every function uses the global generators."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from . import workloads
from .row import Draw, Pair
from .variants import PASSES, channels_last, leaf


def random_size(most: int) -> int:
    """Log-uniform, from 1 to `most`."""
    return int((most + 1) ** random.random())


def random_boxes(count: int, width: float, height: float) -> Tensor:
    largest = random.uniform(0.1, 1) * max(width, height)
    return workloads.scattered_boxes(count, width, height, largest / random_size(30), largest)


def random_features(direction: str, *shape: int) -> Tensor:
    return leaf(random.choice([torch.clone, torch.clone, channels_last])(torch.randn(shape)), direction)


def in_both_libraries(name: str, direction: str, *arguments: Any) -> Pair:
    """One pass of the function that boxwood and torchvision both call `name`."""
    ours, theirs = (PASSES[direction](getattr(ops, name), *arguments)() for ops in (boxwood.ops, torchvision.ops))
    return ours, theirs


def in_each_pass(name: str, draw: Callable[[str], Pair]) -> dict[str, Draw]:
    """The entries of `SWEEP` for a differentiable operator. `draw` is given the name of the pass."""
    return {f"{name} {direction}": partial(draw, direction) for direction in PASSES}


def roi_sweep(name: str, *, is_sampled: bool, is_position_sensitive: bool = False) -> dict[str, Draw]:
    """The entries of `SWEEP` for a RoI operator that torchvision has."""

    def draw(direction: str) -> Pair:
        images, height, width, count = map(random_size, (4, 120, 120, 300))
        bins = random_size(14), random_size(14)
        channels = random_size(12) * math.prod(bins) if is_position_sensitive else random_size(300)
        rois = torch.column_stack([torch.randint(images, (count,)), random_boxes(count, 8 * width, 8 * height)])
        ratio = [random.choice([-1, 1, 2, 4])] if is_sampled else []
        features = random_features(direction, images, channels, height, width)
        return in_both_libraries(name, direction, features, rois, bins, 1 / 8, *ratio)

    return in_each_pass(name, draw)
