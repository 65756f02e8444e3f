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
from .row import Cliff, Draw, MakeCliff, Pair, bound
from .variants import PASSES, channels_last, leaf

# A forward pass that must prepare for a backward one can take another route than one that need not.
SWEPT_PASSES = PASSES | {"forward with a gradient": bound}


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
    ours, theirs = (SWEPT_PASSES[direction](getattr(ops, name), *arguments)() for ops in (boxwood.ops, torchvision.ops))
    return ours, theirs


def in_each_pass(name: str, draw: Callable[[str], Pair]) -> dict[str, Draw]:
    """The entries of `SWEEP` for a differentiable operator. `draw` is given the name of the pass."""
    return {f"{name} {direction}": partial(draw, direction) for direction in SWEPT_PASSES}


def random_roi_arguments(name: str, direction: str) -> tuple:
    """For the RoI operator of that name, on one map."""
    is_position_sensitive = name.startswith("ps_")
    # The most RoIs, bins along a side, and channels: of a detector's head, of many small crops, and of large ones.
    count, side, depth = random.choice([(300, 14, 300), (300, 14, 300), (10_000, 7, 4), (8, 200, 4)])
    images, height, width, count = map(random_size, (4, 120, 120, count))
    bins = tuple(random_size(min(side, 14) if is_position_sensitive else side) for _ in range(2))
    channels = random_size(min(depth, 12)) * math.prod(bins) if is_position_sensitive else random_size(depth)
    rois = torch.column_stack([torch.randint(images, (count,)), random_boxes(count, 8 * width, 8 * height)])
    ratio = [random.choice([-1, 1, 2, 4])] if "align" in name else []
    features = random_features(direction, images, channels, height, width)
    return features, workloads.turned_rois(rois) if "rotated" in name else rois, bins, 1 / 8, *ratio


def roi_sweep(name: str) -> dict[str, Draw]:
    """The entries of `SWEEP` for a RoI operator that torchvision has."""
    return in_each_pass(
        name, lambda direction: in_both_libraries(name, direction, *random_roi_arguments(name, direction))
    )


def random_head(name: str, direction: str) -> Pair:
    """The RoI operator of that name as a detector calls it, from one detection to a thousand proposals."""
    stride, images = random.choice([4, 8, 16, 32]), random_size(2)
    height, width = random.choice([(320, 320), (608, 800), (800, 1_216)])
    if name.startswith("ps_"):
        bins, stride, channels = 7, max(stride, 16), 49 * random.choice([5, 8, 10, 21, 81])
    else:
        bins, channels = random.choice([7, 14]), random.choice([64, 256] if stride < 16 else [256, 512, 1_024])
    count = random_size(1_000 if bins == 7 else 300)
    boxes = workloads.scattered_boxes(count, width, height, 4 * stride, 32 * stride)
    rois = torch.column_stack([torch.randint(images, (count,)), boxes])
    features = random_features(direction, images, channels, height // stride, width // stride)
    ratio = [random.choice([-1, 2])] if "align" in name else []
    return in_both_libraries(name, direction, features, rois, bins, 1 / stride, *ratio)


def head_sweep(name: str) -> dict[str, Draw]:
    """The entries of `MODEL_SWEEP` for a RoI operator that torchvision has."""
    return in_each_pass(f"{name} of a head", partial(random_head, name))


def large_output(name: str, *angle: float) -> MakeCliff:
    """Backward of one large box of a photograph, with many bins, beside its forward. A multiple is of the pixels."""

    def make(multiple: int) -> Cliff:
        height, width, side, bins = (round(length * math.sqrt(multiple / 10)) for length in (2000, 3000, 1200, 256))
        x, y, half = width / 2, height / 2, side / 2
        box = torch.tensor([[0, x, y, side, side, *angle] if angle else [0, x - half, y - half, x + half, y + half]])
        image, operator = torch.randn(1, 3, height, width, requires_grad=True), getattr(boxwood.ops, name)
        # Backward must also write a whole image of zeros.
        return Cliff(
            PASSES["backward"](operator, image, box, bins)(),
            lambda: (operator(image, box, bins), torch.zeros_like(image)),
            [image],
            most=4,
        )

    return make
