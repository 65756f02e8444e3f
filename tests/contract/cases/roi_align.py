from functools import partial
from random import choice, randint

import torch
import torchvision

from boxwood import ops
from tests.contract.case import ModuleExample, RoiCase
from tests.references.roi_align import roi_align


def samplable(boxes, sampling_ratio):
    """torchvision fails on a negative number of samples, so inverted sides, which get none, are made flat for it."""
    if sampling_ratio <= 0 and isinstance(boxes, torch.Tensor):
        return torch.cat([boxes[:, :3], boxes[:, 3:].maximum(boxes[:, 1:3])], 1)
    return boxes


def peer(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    boxes = samplable(boxes, sampling_ratio)
    return torchvision.ops.roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned)


def scene(batch, channels, height, width, count, largest, scale=0.5):
    """Features, and RoIs with sides of up to `largest` pixels, some of which cross or miss the map."""
    centres = (1.2 * torch.rand(count, 2) - 0.1) * torch.tensor([width, height])
    halves = largest / 2 * torch.rand(count, 2)
    corners = torch.cat([centres - halves, centres + halves], 1) / scale
    return {
        "input": torch.randn(batch, channels, height, width),
        "boxes": torch.cat([torch.randint(batch, (count, 1)), corners], 1),
        "spatial_scale": scale,
    }


def awkward(channels, height, width, count, largest, **options):
    drawn = {
        "output_size": choice([1, 2, 7, (3, 5), (14, 1), (2, 17)]),
        "sampling_ratio": choice([-1, 0, 1, 2, 3]),
        "aligned": choice([False, True]),
    }
    return scene(randint(1, 3), channels, height, width, count, largest, choice([1.0, 0.25, 0.3])) | drawn | options


def inverted():
    arguments = awkward(choice([2, 19]), 12, 9, 20, 8)
    orders = [[0, 3, 2, 1, 4], [0, 1, 4, 3, 2], [0, 3, 4, 1, 2], [0, 1, 2, 1, 2], [0, 1, 2, 3, 4]]
    return arguments | {"boxes": torch.cat([arguments["boxes"][:, order] for order in orders])}


def listed():
    arguments = awkward(choice([3, 16]), 11, 14, 6, 10)
    boxes = arguments["boxes"]
    return arguments | {"boxes": [boxes[boxes[:, 0] == image, 1:] for image in range(len(arguments["input"]))]}


def upright_boxes(count, side):
    corners = side * torch.rand(count, 2)
    return torch.cat([corners, corners + side * torch.rand(count, 2) ** 2], 1)


def roi_inputs(step):
    return torch.randn(2, 12, 13 + step, 17 + step), [upright_boxes(5 + step, 24), upright_boxes(3 + 3 * step, 24)]


CASE = RoiCase(
    name="roi_align",
    reference=roi_align,
    peer=peer,
    typical=lambda step: (
        scene(2 + step, 3, 8 + 5 * step, 9 + 7 * step, 7 + 10 * step, 7)
        | {"output_size": (4, 6), "sampling_ratio": -1, "aligned": True}
    ),
    large=lambda: scene(2, 72, 260, 270, 600, 60) | {"output_size": 7, "sampling_ratio": 2},
    awkward={
        "few channels": lambda: awkward(randint(1, 3), randint(5, 40), randint(5, 40), 15, 20),
        "near 16 channels": lambda: awkward(choice([4, 7, 8, 9, 15, 16, 17]), 13, 21, 20, 12),
        "near multiples of 32 channels": lambda: awkward(choice([31, 32, 33, 47, 48, 49, 63, 64, 65]), 17, 15, 20, 12),
        "thin map": lambda: awkward(choice([1, 18]), *choice([(1, 1), (1, 9), (9, 1), (2, 2)]), 15, 3),
        "few RoIs on a large map": lambda: awkward(choice([5, 33]), 90, 110, randint(1, 3), 12),
        "many RoIs on a small map": lambda: awkward(choice([2, 17, 34]), 6, 7, 200, 6),
        "sparse samples": lambda: awkward(choice([3, 20]), 70, 90, 12, 100, sampling_ratio=choice([1, 2])),
        "RoIs larger than the map": lambda: awkward(choice([1, 17]), 9, 8, 10, 80),
        "RoIs within a pixel": lambda: awkward(choice([2, 16]), 7, 8, 20, 0.8),
        "banded map": lambda: awkward(choice([1, 5, 17]), *choice([(263, 257), (700, 97)]), 8, 250),
        "few channels into many bins": lambda: awkward(randint(1, 4), 30, 40, 6, 50, output_size=choice([8, (19, 11)])),
        "inverted and flat RoIs": inverted,
        "list of boxes": listed,
    },
    empty={
        "no boxes": ({"boxes": torch.zeros(0, 5)}, [(0, 3, 4, 6)]),
        "empty list": ({"boxes": []}, [(0, 3, 4, 6)]),
        "list of empty tensors": ({"boxes": [torch.zeros(0, 4)] * 2}, [(0, 3, 4, 6)]),
        "zero batch": ({"input": torch.zeros(0, 3, 8, 9), "boxes": torch.zeros(0, 5)}, [(0, 3, 4, 6)]),
    },
    bad={
        "input": [
            torch.zeros(3, 8, 9),
            torch.zeros(2, 3, 0, 9),
            torch.zeros(2, 3, 8, 0),
            torch.zeros(2, 3, 8, 9).int(),
        ],
        "boxes": [torch.zeros(7, 4), torch.zeros(7, 6), torch.zeros(5), [torch.zeros(7, 5)] * 2, [torch.zeros(4)] * 2],
        "output_size": [0, -1, (4, 0), (0, 6), (4, -6), (4, 6, 2), (), 2.5],
        "sampling_ratio": [65_537, 2**40],
    },
    features="input",
    differentiable=("input",),
    may_be_integer=("boxes",),
    module=ModuleExample(lambda: ops.RoIAlign(3, 0.5, 2, aligned=True), roi_inputs),
    upright_forms={"roi_align": ops.roi_align, "aligned roi_align": partial(ops.roi_align, aligned=True)},
    samples_each_axis=True,
)
