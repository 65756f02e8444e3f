from functools import partial
from random import choice

import torch

from tests.contract.case import Case
from tests.contract.cases import masks_to_boxes as masks
from tests.references.connected_components import connected_components


def awkward(size):
    count, height, width = size()
    return {"masks": masks.awkward(min(count, 66), min(height, 70), min(width, 600)), "connectivity": choice([4, 8])}


def noise():
    """About as dense as it takes for regions to wind through the whole image."""
    shape = choice([(40, 70), (3, 40, 70), (2, 2, 30, 33)])
    return {"masks": torch.rand(shape) < choice([0.4, 0.6]), "connectivity": choice([4, 8])}


CASE = Case(
    name="connected_components",
    reference=connected_components,
    typical=lambda step: {"masks": masks.blobs(4 + 2 * step, 11 + 3 * step, 13 + 5 * step).float()},
    large=lambda: {"masks": masks.blobs(12, 200, 301)},
    awkward={name: partial(awkward, size) for name, size in masks.SIZES.items()} | {"noise": noise},
    empty={
        "no masks": ({"masks": torch.zeros(0, 11, 13)}, [(0, 11, 13)] * 2),
        "no rows": ({"masks": torch.zeros(9, 0, 13)}, [(9, 0, 13)] * 2),
        "no columns": ({"masks": torch.zeros(9, 11, 0)}, [(9, 11, 0)] * 2),
    },
    bad={
        "masks": [torch.zeros(()), torch.zeros(9), torch.full((3, 5, 5), 0.5), torch.zeros(64, 64, 3)],
        "connectivity": [0, 1, 2, 6, -8, 4.5, None, "8"],
    },
    may_be_integer=("masks",),
    has_cuda_kernel=False,
    is_scriptable=False,
    takes_any_axes=True,
)
