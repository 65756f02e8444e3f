"""What the rows of differentiable operators share: two passes, and other forms of the features."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.utils._pytree import tree_map

import boxwood.ops

from .row import BEST_PEER, BOXWOOD, TORCHVISION, Call, Contestant, Target, backward, bound

# The name of each pass in a row, and how to time it.
PASSES = {"forward": bound, "backward": backward}


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


CHANNELS_LAST = "boxwood channels-last"
VARIANTS = {CHANNELS_LAST: channels_last, "boxwood bfloat16": Tensor.bfloat16}


def layout_targets(direction: str) -> list[Target]:
    """The backward pass of a RoI operator is no slower in channels-last."""
    return [Target(BOXWOOD, 1, subject=CHANNELS_LAST, at_most="time")] if direction == "backward" else []


def roi_targets(direction: str, times_torchvision: float, times_best_peer: float | None = None) -> list[Target]:
    best_peer = [Target(BEST_PEER, times_best_peer)] if times_best_peer else []
    return [Target(TORCHVISION, times_torchvision), *best_peer, *layout_targets(direction)]


def leaf(tensor: Tensor, direction: str) -> Tensor:
    """The tensor, wanting a gradient unless the pass is a plain forward one."""
    return tensor.detach().requires_grad_(direction != "forward")


def one_pass(function: Callable[..., Tensor], direction: str, features: Any, *others: Any) -> Callable[[], Call]:
    return PASSES[direction](function, tree_map(lambda tensor: leaf(tensor, direction), features), *others)


def in_each_variant(function: Callable[..., Tensor], direction: str, features: Any, *others: Any) -> list[Contestant]:
    forms = {BOXWOOD: features} | {name: tree_map(convert, features) for name, convert in VARIANTS.items()}
    return [Contestant(name, "ours", one_pass(function, direction, form, *others)) for name, form in forms.items()]


def beside_torchvision(
    operator: str | Callable[[Any], Callable[..., Tensor]], direction: str, features: Any, *others: Any
) -> list[Contestant]:
    """boxwood, its variants and torchvision, on one pass of `operator(features, *others)`.

    `operator` is a name in both libraries, or makes the callable from either. `features` may be a collection.
    """

    ours, theirs = (
        getattr(library, operator) if isinstance(operator, str) else operator(library)
        for library in (boxwood.ops, torchvision.ops)
    )
    peer = Contestant(TORCHVISION, "peer", one_pass(theirs, direction, features, *others))
    return [*in_each_variant(ours, direction, features, *others), peer]
