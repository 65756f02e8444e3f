"""What the rows of differentiable operators share: two passes, and other forms of the features."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from .row import BOXWOOD, TORCHVISION, Call, Contestant, Target, backward, bound

# The name of each pass in a row, and how to time it.
PASSES = {"forward": bound, "backward": backward}


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


VARIANTS = {"boxwood channels-last": channels_last, "boxwood bfloat16": Tensor.bfloat16}
VARIANT_TARGETS = [Target(BOXWOOD, 1, subject=variant, at_most="time") for variant in VARIANTS]


def leaf(tensor: Tensor, direction: str) -> Tensor:
    """The tensor, wanting a gradient if the pass is backward."""
    return tensor.detach().requires_grad_(direction == "backward")


def beside_torchvision(operator: str, direction: str, features: Tensor, *others: Any) -> list[Contestant]:
    """boxwood, its variants and torchvision, on one pass of `operator(features, *others)`."""

    def prepare(library: Any, features: Tensor) -> Callable[[], Call]:
        return PASSES[direction](getattr(library, operator), leaf(features, direction), *others)

    ours = {BOXWOOD: features} | {name: convert(features) for name, convert in VARIANTS.items()}
    return [
        *(Contestant(name, "ours", prepare(boxwood.ops, given)) for name, given in ours.items()),
        Contestant(TORCHVISION, "peer", prepare(torchvision.ops, features)),
    ]
