from random import choice, randint

import torch

from benches.grid_sample_attention import ms_deform_attn as peer
from tests.contract.case import Case, zeros
from tests.references.ms_deform_attn import ms_deform_attn


def layer(batch=2, queries=7, heads=3, channels=8, shapes=((5, 6), (3, 2)), points=3, reach=0.3):
    """Some samples cross or miss their map. With a list of `points`, the flat form."""
    is_flat = isinstance(points, list)
    samples = (batch, queries, heads, *([sum(points)] if is_flat else [len(shapes), points]))
    return {
        "value": torch.randn(batch, sum(height * width for height, width in shapes), heads, channels),
        "spatial_shapes": torch.tensor(shapes),
        "sampling_locations": (1 + 2 * reach) * torch.rand(*samples, 2) - reach,
        "attention_weights": torch.rand(samples),
        "points_per_level": points if is_flat else None,
    }


def levels(count, largest=9):
    return [(randint(1, largest), randint(1, largest)) for _ in range(count)]


def awkward(**options):
    shapes = options.pop("shapes", None) or levels(randint(1, 4))
    points = choice([randint(1, 5), [randint(1, 6) for _ in shapes]])
    drawn = {"batch": randint(1, 3), "queries": randint(1, 20), "heads": randint(1, 4), "channels": choice([3, 8, 32])}
    arguments = layer(**drawn | {"shapes": shapes, "points": points} | options)
    return arguments | {"spatial_shapes": choice([shapes, arguments["spatial_shapes"], torch.tensor(shapes).int()])}


def whole_positions():
    """With sides that are powers of two, so that every dtype lands on the pixels exactly."""
    arguments = awkward(shapes=[(4, 8), (2, 2)])
    return arguments | {"sampling_locations": (arguments["sampling_locations"] * 16).round() / 16}


def emptied(**sizes):
    return {name: value for name, value in layer(**sizes).items() if value is not None}


CASE = Case(
    name="ms_deform_attn",
    reference=ms_deform_attn,
    peer=peer,
    typical=lambda step: layer(2 + step, 7 + 4 * step, shapes=[(5 + step, 6), (3, 2 + step)]),
    large=lambda: layer(2, 700, 4, 32, [(30, 41), (15, 21), (8, 11)], 4),
    awkward={
        "narrow heads": lambda: awkward(channels=randint(1, 7)),
        "heads near multiples of 8": lambda: awkward(channels=choice([9, 15, 16, 17, 24, 31, 33, 40, 56, 71, 128])),
        "one of everything": lambda: layer(1, 1, 1, choice([1, 8]), [(1, 1)], 1),
        "many levels": lambda: awkward(shapes=levels(randint(9, 16), 4)),
        "many points": lambda: awkward(queries=randint(1, 10), heads=2, points=choice([43, 128, 129])),
        "many queries": lambda: awkward(batch=1, queries=randint(350, 500), heads=2, channels=choice([5, 16])),
        "many heads": lambda: awkward(batch=1, queries=3, heads=randint(20, 50)),
        "few queries on a large map": lambda: awkward(queries=2, shapes=[(randint(20, 30), randint(30, 50)), (9, 9)]),
        "few queries and narrow heads": lambda: awkward(
            queries=5, channels=choice([1, 2, 11]), shapes=[(40, 50), (1, 9)]
        ),
        "thin maps": lambda: awkward(shapes=[(1, 40), (40, 1), (1, 1)]),
        "a level without points": lambda: awkward(shapes=levels(3), points=choice([[0, 2, 3], [4, 0, 1], [1, 2, 0]])),
        "whole positions": whole_positions,
        "far locations": lambda: awkward(queries=30, reach=1.0),
    },
    empty={
        "zero batch": (emptied(batch=0), [(0, 7, 24)]),
        "no queries": (emptied(queries=0), [(2, 0, 24)]),
        "no heads": (emptied(heads=0), [(2, 7, 0)]),
        "no channels": (emptied(channels=0), [(2, 7, 0)]),
    },
    bad={
        "value": [*zeros((2, 36, 24), (2, 0, 3, 8), (1, 36, 3, 8), (2, 36, 2, 8)), torch.zeros(2, 36, 3, 8).int()],
        "spatial_shapes": [
            *([(5, 6), second] for second in [(3, 3), (1, 2), (0, 6), (-3, -2), (2**62, 2**62), (3,), (3, 2.5), 6]),
            *[[], [(6, 6)], [(5, 6), (1, 2), (2, 2)], "text", 36],
            *[torch.tensor([[5.0, 6], [3, 2]]), torch.tensor([5, 6, 3, 2])],
        ],
        "sampling_locations": zeros((2, 7, 3, 2, 3), (2, 7, 3, 2, 3, 3), (2, 7, 3, 1, 3, 2), (2, 7, 3, 6, 2), (2,)),
        "attention_weights": zeros((2, 7, 3, 6), (2, 7, 3, 2, 4), (2, 8, 3, 2, 3), (1, 7, 3, 2, 3)),
        "points_per_level": [[3, 3], [6], [], [7, -1], [1.5, 2], 3],
    },
    features="value",
    differentiable=("value", "sampling_locations", "attention_weights"),
)
