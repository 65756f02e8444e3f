"""The calls whose routes are compared: the sweep's shapes and two larger kinds, in float32 and bfloat16."""

import math
import random
from collections.abc import Callable
from functools import partial

import torch

import boxwood.ops

from .. import workloads
from ..row import Call
from ..rows.roi_align import random_pyramid
from ..shapes import SWEPT_PASSES, random_boxes, random_features, random_roi_arguments, random_size
from ..variants import leaf

OPERATORS = ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "roi_align_rotated"]


def arguments(name: str, direction: str, shape: tuple[int, int], count: int, bins: int) -> tuple:
    """For one map with the `shape`'s channels and height."""
    channels, side = shape
    features = random_features(direction, 1, channels * (bins**2 if "ps_" in name else 1), side, math.ceil(1.5 * side))
    rois = torch.column_stack([torch.zeros(count), random_boxes(count, 12 * side, 8 * side)])
    ratio = [random.choice([-1, 2])] if "align" in name else []
    return features, workloads.turned_rois(rois) if "rotated" in name else rois, bins, 1 / 8, *ratio


def like_a_head(name: str, direction: str) -> tuple:
    channels = random_size(24) if "ps_" in name else 8 * random_size(48)
    return arguments(name, direction, (channels, 12 * random_size(10)), 8 * random_size(40), random.choice([3, 7, 14]))


def like_an_image(name: str, direction: str) -> tuple:
    channels, bins = (random_size(3), random_size(3)) if "ps_" in name else (random_size(12), random_size(56))
    return arguments(name, direction, (channels, 80 * random_size(8)), random_size(200), bins)


def draw(name: str, direction: str) -> Call:
    (kind,) = random.choices([random_roi_arguments, like_a_head, like_an_image], [4, 1, 1])
    features, *others = kind(name, direction)
    features = leaf(features.to(random.choices([torch.float32, torch.bfloat16], [4, 1])[0]), direction)
    return SWEPT_PASSES[direction](getattr(boxwood.ops, name), features, *others)()


def all_jobs() -> dict[str, Callable[[], Call]]:
    """Only `roi_pool` does more work in its forward pass if a gradient is wanted."""
    passes = ["forward", "backward"]
    jobs = {f"{name} {direction}": partial(draw, name, direction) for name in OPERATORS for direction in passes}
    jobs["roi_pool forward with a gradient"] = partial(draw, "roi_pool", "forward with a gradient")
    return jobs | {f"MultiScaleRoIAlign {each}": lambda each=each: random_pyramid(each)[0] for each in passes}
