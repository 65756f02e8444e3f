"""Time every operator that torchvision has on seeded random shapes, and list the calls on which boxwood is slower.

Attention is held against `grid_sample`, and `multiclass_nms` against the loop that a detector writes with torchvision.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from . import grid_sample_attention, workloads
from .clock import CLOCKS
from .row import Call, tensors
from .rows.postprocessing import IOU, MOST, image_by_image
from .variants import PASSES, channels_last, leaf

ALLOWED_SECONDS = 10e-6
Pair = tuple[Call, Call]


def size(most: int) -> int:
    return int((most + 1) ** random.random())


def boxes(count: int, width: float, height: float) -> Tensor:
    largest = random.uniform(0.1, 1) * max(width, height)
    return workloads.scattered_boxes(count, width, height, largest / size(30), largest)


def suppression(name: str) -> Pair:
    count = size(8_000)
    arguments = [boxes(count, 800, 600), torch.rand(count), torch.randint(size(100), (count,))]
    arguments = [*arguments[: 2 + (name == "batched_nms")], random.uniform(0.1, 0.9)]
    return partial(getattr(boxwood.ops, name), *arguments), partial(getattr(torchvision.ops, name), *arguments)


def multiclass() -> Pair:
    images, count, threshold = size(8), size(3_000), random.uniform(0.05, 0.9)
    head = torch.stack([boxes(count, 800, 600)] * images), torch.rand(images, count, size(80)) ** 30
    return partial(boxwood.ops.multiclass_nms, *head, IOU, MOST, threshold), partial(image_by_image, *head, threshold)


def overlaps() -> Pair:
    first, second = (torch.rand(size(500), 5) * torch.tensor([300, 300, 90, 90, 360]) for _ in range(2))
    return partial(boxwood.ops.box_iou_rotated, first, second), partial(
        torchvision.ops.box_iou, first, second, "cxcywhr"
    )


def both(name: str, direction: str, *arguments: Any) -> Pair:
    ours, theirs = (PASSES[direction](getattr(ops, name), *arguments)() for ops in (boxwood.ops, torchvision.ops))
    return ours, theirs


def features(direction: str, *shape: int) -> Tensor:
    return leaf(random.choice([torch.clone, torch.clone, channels_last])(torch.randn(shape)), direction)


def pooling(name: str, direction: str) -> Pair:
    images, height, width, count, bins = size(4), size(120), size(120), size(300), (size(14), size(14))
    channels = size(12) * math.prod(bins) if name.startswith("ps_") else size(300)
    rois = torch.column_stack([torch.randint(images, (count,)), boxes(count, 8 * width, 8 * height)])
    ratio = [random.choice([-1, 1, 2, 4])] if "align" in name else []
    return both(name, direction, features(direction, images, channels, height, width), rois, bins, 1 / 8, *ratio)


def pyramid(direction: str) -> Pair:
    images, channels, side, bins = size(4), size(256), 32 * size(16), size(14)
    maps = {str(k): features(direction, images, channels, side >> k, side >> k) for k in range(2, 2 + size(4))}
    arguments = maps, [boxes(size(200), side, side) for _ in range(images)], [(side, side)] * images
    modules = (ops.MultiScaleRoIAlign(list(maps), bins, 2) for ops in (boxwood.ops, torchvision.ops))
    ours, theirs = (PASSES[direction](module, *arguments)() for module in modules)
    return ours, theirs


def convolution(direction: str) -> Pair:
    images, groups, kernel, stride = size(4), random.choice([1, 1, 2, size(32)]), random.choice([1, 3, 3, 5]), size(2)
    height, width, channels, filters = size(40), size(40), size(96 // groups), size(96 // groups)
    taps, output = random.choice([1, groups]) * kernel**2, [math.ceil(side / stride) for side in (height, width)]
    shapes = [(images, 2 * taps, *output), (groups * filters, channels, kernel, kernel), (groups * filters,)]
    others = [leaf(torch.randn(shape), direction) for shape in [*shapes, (images, taps, *output)]]
    input = features(direction, images, groups * channels, height, width)
    return both("deform_conv2d", direction, input, *others[:3], stride, kernel // 2, 1, others[3])


def attention(direction: str) -> Pair:
    shapes = torch.tensor([(size(60), size(60)) for _ in range(size(4))])
    images, heads = size(4), size(8)
    weights = torch.rand(images, size(1_000), heads, len(shapes), size(8))
    value, locations = torch.randn(images, int(shapes.prod(1).sum()), heads, size(64)), torch.rand(*weights.shape, 2)
    arguments = leaf(value, direction), shapes, leaf(locations, direction), leaf(weights, direction)
    ours, theirs = (PASSES[direction](ops.ms_deform_attn, *arguments)() for ops in (boxwood.ops, grid_sample_attention))
    return ours, theirs


DIFFERENTIABLE: dict[str, Callable[[str], Pair]] = {
    **{name: partial(pooling, name) for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")},
    "MultiScaleRoIAlign": pyramid,
    "deform_conv2d": convolution,
    "ms_deform_attn": attention,
}
FAMILIES: dict[str, Callable[[], Pair]] = {
    **{name: partial(suppression, name) for name in ("nms", "batched_nms")},
    "multiclass_nms": multiclass,
    "box_iou_rotated": overlaps,
    **{
        f"{name} {direction}": partial(draw, direction) for name, draw in DIFFERENTIABLE.items() for direction in PASSES
    },
}


def medians(calls: Pair, budget: float) -> list[float]:
    rounds = [[CLOCKS["cpu"](call)[0] for call in calls]]
    while len(rounds) < 3 or sum(map(sum, rounds)) < budget:
        rounds.append([CLOCKS["cpu"](call)[0] for call in calls])
        if rounds[-1][1] > max(budget, 2 * rounds[-1][0]):
            break
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def drawn(family: str, seed: int) -> Pair:
    random.seed(f"{family} {seed}")
    torch.manual_seed(seed)
    return FAMILIES[family]()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.sweep", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the operators whose name has this")
    parser.add_argument("--shapes", type=int, default=50, help="for each operator and pass (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    args = parser.parse_args()
    torch.set_num_threads(2)
    slower = 0
    for family in [family for family in FAMILIES if args.filter in family]:
        ratios = []
        for seed in range(args.seed, args.seed + args.shapes):
            calls = drawn(family, seed)
            ours, theirs = medians(calls, 0.02)
            if ours > theirs:
                ours, theirs = medians(calls, 0.3)  # Again, so that a noisy moment does not decide.
            ratios.append(theirs / ours)
            if ours > theirs + ALLOWED_SECONDS:
                slower += 1
                shape = list(tensors(calls[0]())[0].shape)
                print(
                    f"  SLOWER: {family}, seed {seed}, giving {shape}: {1e6 * ours:.0f} against {1e6 * theirs:.0f} us"
                )
        print(f"{family:<32}median {statistics.median(ratios):6.1f}x, least {min(ratios):5.2f}x", flush=True)
    sys.exit(f"{slower} calls are more than {1e6 * ALLOWED_SECONDS:.0f} us slower." if slower else 0)


if __name__ == "__main__":
    main()
