import math
from random import choice, randint

import torch

from tests.contract.case import Case
from tests.contract.cases import roi_align
from tests.contract.cases.roi_align_rotated import rotated
from tests.references import roi_align as reference
from tests.references.crop_boxes import as_maps, crop_boxes, per_channel


def peer(images, boxes, output_size, sampling_ratio=-1, mean=0.0, std=1.0, rotated=False, channels_first=None):
    """torchvision has no crops, so this is the right answer plus the error of its `roi_align` on the same boxes."""
    exact = crop_boxes(images, boxes, output_size, sampling_ratio, mean, std, rotated, channels_first)
    tables, settings = boxes if isinstance(boxes, list) else [boxes], (output_size, 1.0, sampling_ratio, True)
    if rotated or tables[0].dtype == torch.float64:
        return exact
    maps = as_maps(images, channels_first).float().contiguous()
    indexed = torch.cat([torch.nn.functional.pad(each.float(), (1, 0), value=nth) for nth, each in enumerate(tables)])
    error = roi_align.peer(maps, indexed, *settings) - reference.roi_align(maps, tables, *settings)
    return (exact + error / per_channel(std)).float()


def scene(height, width, channels, count, largest):
    drawn = roi_align.scene(1, channels, height, width, count, largest, scale=1.0)
    return {"images": drawn["input"][0].permute(1, 2, 0).contiguous(), "boxes": drawn["boxes"][:, 1:].clone()}


def awkward(height, width, count, largest, channels=None, is_rotated=None, **options):
    channels = channels or choice([1, 2, 3, 3, 4])
    arguments = scene(height, width, channels, count, largest)
    floats = arguments["images"].to(choice([torch.float32, torch.float32, torch.float32, torch.float16]))
    images = choice([floats, floats, torch.randint(256, floats.shape, dtype=torch.uint8)])
    drawn = {
        "images": choice([images, images, images.permute(2, 0, 1).contiguous().permute(1, 2, 0)]),
        "output_size": choice([1, 7, 16, (17, 9), (8, 33), (35, 2)]),
        "sampling_ratio": choice([-1, -1, 1, 2, 3]),
        "mean": choice([0.0, 0.25, torch.rand(channels).tolist()]),
        "std": choice([1.0, -2.0, (1 + torch.rand(channels)).tolist()]),
    }
    if choice([False, True]) if is_rotated is None else is_rotated:
        drawn |= {"boxes": rotated(arguments["boxes"], 720 * torch.rand(count) - 360), "rotated": True}
    return arguments | drawn | options


def batch():
    arguments = awkward(11, 14, 9, 10)
    images = arguments["images"]
    return arguments | {
        "images": torch.stack([images, images.flip(0), images.flip(1)]),
        "boxes": list(arguments["boxes"].split([4, 0, 5])),
    }


def inverted():
    arguments = awkward(12, 90, 4, 70, is_rotated=False)
    orders = [[2, 1, 0, 3], [0, 3, 2, 1], [2, 3, 0, 1], [0, 1, 0, 1]]
    return arguments | {"boxes": torch.cat([arguments["boxes"][:, order] for order in orders])}


def inverted_and_rotated():
    arguments = awkward(12, 30, 8, 20, is_rotated=True)
    signs = torch.tensor([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1], [1, 0], [1, 1], [1, 1]])
    arguments["boxes"][:, 2:4] *= signs
    return arguments


def planar():
    arguments = choice([batch, lambda: awkward(9, 12, 5, 10, choice([1, 3, 6]))])()
    return arguments | {"images": arguments["images"].movedim(-1, -3).contiguous(), "channels_first": True}


def deep_image():
    arguments = awkward(30, 40, 8, 50)
    values = torch.randint(-(2**15), 2**15, arguments["images"].shape, dtype=torch.int16)
    return arguments | {"images": values.view(choice([torch.int16, torch.uint16]))}


def byte_image(is_rotated):
    arguments = awkward(30, 40, 8, 50, is_rotated=is_rotated)
    return arguments | {"images": torch.randint(256, arguments["images"].shape, dtype=torch.uint8)}


CASE = Case(
    name="crop_boxes",
    reference=crop_boxes,
    peer=peer,
    typical=lambda step: (
        scene(8 + 5 * step, 9 + 7 * step, 3, 7 + 10 * step, 7)
        | {"output_size": (4, 6), "mean": [0.5, 0.25, 0.125], "std": 0.5}
    ),
    large=lambda: scene(300, 400, 3, 9, 300) | {"output_size": (200, 90)},
    awkward={
        "upright bytes": lambda: byte_image(False),
        "rotated bytes": lambda: byte_image(True),
        "upright": lambda: awkward(randint(5, 40), randint(5, 40), 10, 30, is_rotated=False),
        "rotated": lambda: awkward(randint(5, 40), randint(5, 40), 10, 30, is_rotated=True),
        "many channels": lambda: awkward(13, 21, 5, 12, choice([5, 8, 9, 14])),
        "thin image": lambda: awkward(*choice([(1, 1), (1, 9), (9, 1), (2, 2)]), 10, 3),
        "wide boxes": lambda: awkward(
            6, 1500, 3, 1400, is_rotated=False, output_size=choice([(2, 1), (9, 3), (3, 40)])
        ),
        "many columns": lambda: awkward(9, 60, 2, 60, output_size=(choice([1, 9]), choice([129, 257, 300]))),
        "bands of rows": lambda: awkward(40, 30, 1, 40, output_size=(choice([130, 147]), 70), sampling_ratio=1),
        "many samples in a bin": lambda: awkward(
            70, 80, 3, 150, output_size=choice([1, (1, 9), (3, 2)]), sampling_ratio=-1
        ),
        "boxes larger than the image": lambda: awkward(9, 8, 6, 80),
        "boxes within a pixel": lambda: awkward(7, 8, 10, 0.8),
        "inverted and flat boxes": inverted,
        "batch": batch,
        "inverted and flat rotated boxes": inverted_and_rotated,
        "channels first": planar,
        "16 bits": deep_image,
    },
    empty={
        "no boxes": ({"boxes": torch.zeros(0, 4)}, [(0, 3, 4, 6)]),
        "no rotated boxes": ({"boxes": torch.zeros(0, 5), "rotated": True}, [(0, 3, 4, 6)]),
        "empty list": ({"boxes": []}, [(0, 3, 4, 6)]),
        "zero batch": ({"images": torch.zeros(0, 8, 9, 3), "boxes": []}, [(0, 3, 4, 6)]),
    },
    bad={
        "images": [
            *map(torch.zeros, [(3,), (1, 1, 8, 9, 3), (0, 9, 3), (8, 0, 3), (2, 8, 9, 3), (3, 8, 9)]),
            torch.zeros(8, 9, 3).int(),
            torch.zeros(8, 9, 3).bool(),
        ],
        "boxes": [
            *map(torch.zeros, [(7, 3), (7, 5), (7, 6), (4,)]),
            *([torch.zeros(7, 4)] * 2, [torch.zeros(7, 5)], [torch.zeros(7, 6)]),
        ],
        "output_size": [0, -1, (4, 0), (4, 6, 2), (), 2.5],
        "sampling_ratio": [True, 33, 65_537, 2**40],
        "rotated": [None, "yes"],
        "channels_first": [2, "no"],
        "mean": [[0.0, 0.0], [], math.nan, math.inf, 1e300, "grey"],
        "std": [[1.0] * 4, 0.0, [1.0, 0.0, 1.0], math.nan, math.inf],
    },
    result_dtype=lambda arguments: (
        arguments["images"].dtype if arguments["images"].is_floating_point() else torch.float32
    ),
    may_be_integer=("boxes",),
)
