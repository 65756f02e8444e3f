from random import choice, randint

import torch
import torchvision

from boxwood import ops
from tests.contract.case import Case, ModuleExample, zeros
from tests.references.deform_conv2d import deform_conv2d, margins, pair


def peer(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    """torchvision has no named padding, so the map is padded for it."""
    if isinstance(padding, str):
        above_and_below, left_and_right = margins(padding, weight.shape[2:], dilation)
        input, padding = torch.nn.functional.pad(input, left_and_right + above_and_below), 0
    return torchvision.ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


def layer(batch, channels, filters, size, kernel=3, groups=1, offset_groups=1, stride=1, padding=1, dilation=1):
    """Every argument, for a map of `size`. Offsets reach a few pixels, so some samples cross or miss the map."""
    kernel = pair(kernel)
    axes = zip(pair(size), margins(padding, kernel, dilation), kernel, pair(dilation), pair(stride), strict=True)
    output = [(side + sum(margin) - spacing * (k - 1) - 1) // step + 1 for side, margin, k, spacing, step in axes]
    taps = offset_groups * kernel[0] * kernel[1]
    weight = torch.randn(filters, channels // groups, *kernel)
    return {
        "input": torch.randn(batch, channels, *pair(size)),
        "offset": 1.5 * torch.randn(batch, 2 * taps, *output),
        "weight": weight / weight[0].numel() ** 0.5,
        "bias": torch.randn(filters),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "mask": torch.rand(batch, taps, *output),
    }


def awkward(channels, filters, size=None, batch=None, **options):
    """A layer that may lack its bias or its mask."""
    arguments = layer(batch or randint(1, 2), channels, filters, size or (randint(4, 9), randint(4, 9)), **options)
    return arguments | {name: choice([None, arguments[name], arguments[name]]) for name in ("bias", "mask")}


def grouped(groups, offset_groups, channels, **options):
    filters = groups * choice([1, 2, 3, 8, 17])
    return awkward(channels, filters, groups=groups, offset_groups=offset_groups, **options)


def depthwise(channels, offset_groups=1, **options):
    return awkward(channels, channels, groups=channels, offset_groups=offset_groups, **options)


def geometry():
    """Options that differ between the axes, and a map that has room for them."""
    limits = {"kernel": (1, 4), "stride": (1, 3), "padding": (0, 4), "dilation": (1, 3)}
    return {name: (randint(*limit), randint(*limit)) for name, limit in limits.items()} | {"size": (11, 14)}


def either_kind(**options):
    """A dense or a depthwise layer."""
    channels = choice([3, 18])
    return choice([awkward(channels, 5, **options), depthwise(channels, **options)])


def with_offsets(change):
    arguments = either_kind()
    return arguments | {"offset": change(arguments["offset"])}


def typical(step):
    options = {"kernel": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    return layer(2 + step, 4, 6, (7 + 4 * step, 5 + 3 * step), groups=2, offset_groups=2, **options)


def convolution_inputs(step):
    size = 7 + step, 11 + step
    return torch.randn(2, 4, *size), torch.randn(2, 18, *size), torch.rand(2, 9, *size)


NEAR_VECTORS = [7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65]

CASE = Case(
    name="deform_conv2d",
    reference=deform_conv2d,
    peer=peer,
    typical=typical,
    large=lambda: layer(2, 40, 72, (45, 61), offset_groups=2),
    awkward={
        "few channels": lambda: awkward(randint(1, 4), randint(1, 5)),
        "channels near multiples of 8": lambda: awkward(choice(NEAR_VECTORS), choice(NEAR_VECTORS)),
        "any geometry": lambda: awkward(choice([2, 17]), choice([3, 16]), **geometry()),
        "named padding": lambda: either_kind(
            **geometry() | {"stride": 1, "padding": choice(["same", "same", "valid"])}
        ),
        "1x1 kernel": lambda: awkward(choice([1, 16, 33, 288, 289, 600]), choice([1, 20]), kernel=1, padding=0),
        "many taps": lambda: either_kind(size=(5, 6), kernel=choice([5, 7, (1, 19), (17, 18)]), padding="same"),
        "many columns": lambda: awkward(choice([33, 64, 70, 97, 130]), choice([5, 33]), (5, 7)),
        "many columns and tiles": lambda: awkward(choice([33, 40]), choice([7, 65]), (13, 17), 2),
        "few pixels, many filters": lambda: awkward(choice([5, 40]), choice([127, 129, 256, 400, 530]), (2, 3)),
        "few pixels, many filters in groups": lambda: awkward(
            12 * choice([1, 7]),
            2 * choice([33, 70]),
            (2, 2),
            groups=2,
            offset_groups=choice([1, 3]),
            kernel=choice([3, 5]),
            padding="same",
        ),
        "weight groups": lambda: grouped(groups := randint(2, 4), 1, groups * choice([2, 3, 8, 17, 33])),
        "offset groups": lambda: grouped(1, groups := choice([2, 3, 8]), groups * choice([1, 3, 4, 8, 16, 17])),
        "groups that line up": lambda: grouped(*choice([(2, 2), (2, 4), (4, 2)]), 4 * choice([2, 4, 9, 16])),
        "groups that do not line up": lambda: grouped(*choice([(2, 3), (3, 2), (4, 6)]), 12 * choice([1, 3, 4, 7])),
        "one channel a group": lambda: awkward(n := choice([2, 17]), n * randint(2, 3), groups=n),
        "depthwise": lambda: depthwise(choice([1, 2, *NEAR_VECTORS])),
        "depthwise with offset groups": lambda: depthwise(6 * choice([1, 8, 11]), choice([2, 3, 6])),
        "depthwise of any geometry": lambda: depthwise(choice([5, 33]), **geometry()),
        "long rows": lambda: either_kind(size=(randint(1, 2), choice([145, 193, 257, 401])), batch=1),
        "many rows": lambda: either_kind(size=choice([(23, 19), (12, 32), (210, 1), (7, 67)])),
        "many small images": lambda: either_kind(size=choice([(1, 1), (2, 3), (5, 5), (7, 7)]), batch=randint(9, 20)),
        "one large image, few channels": lambda: grouped(
            1, choice([1, 2]), choice([2, 4]), size=(randint(60, 70), randint(60, 70)), batch=1
        ),
        "one large depthwise image": lambda: depthwise(choice([1, 3]), size=(67, 71), batch=1),
        "thin map": lambda: either_kind(size=choice([(1, 1), (1, 9), (9, 1), (2, 2)]), padding=randint(1, 3)),
        "whole offsets": lambda: with_offsets(torch.round),
        "zero offsets": lambda: with_offsets(torch.zeros_like),
        "far offsets": lambda: with_offsets(lambda offset: 4 * offset),
    },
    empty={
        "zero batch": (
            dict(zip(["input", "offset", "mask"], zeros((0, 4, 7, 5), (0, 24, 4, 7), (0, 12, 4, 7)), strict=True)),
            [(0, 6, 4, 7)],
        ),
    },
    bad={
        "input": [*zeros((4, 7, 5), (2, 4, 0, 5), (2, 4, 7, 0)), torch.zeros(2, 4, 7, 5).int()],
        "offset": zeros(
            (24, 4, 7), (1, 24, 4, 7), (2, 0, 4, 7), (2, 23, 4, 7), (2, 36, 4, 7), (2, 24, 5, 7), (2, 24, 4, 6)
        ),
        "weight": zeros((6, 2, 3), (6, 3, 3, 2), (6, 8, 3, 2), (6, 0, 3, 2), (6, 1, 3, 2), (6, 2, 0, 2), (6, 2, 3, 0)),
        "bias": zeros((), (1,), (5,), (7,)),
        "mask": zeros((12, 4, 7), (1, 12, 4, 7), (2, 6, 4, 7), (2, 24, 4, 7), (2, 12, 3, 7), (2, 12, 4, 8)),
        "stride": [0, -1, (2, 0), (0, 1), (2, 1, 1), (), 1.5],
        "padding": [-1, (1, -2), (1, 2, 1), (), 0.5, "full"],
        "dilation": [0, -1, (1, 0), (1, 2, 1), (), 1.5],
    },
    features="input",
    differentiable=("input", "offset", "weight", "bias", "mask"),
    follows_features_in_autocast=("weight",),
    module=ModuleExample(lambda: ops.DeformConv2d(4, 6, 3, padding="same", groups=2), convolution_inputs),
)
