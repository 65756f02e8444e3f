"""Masks for the tests of runs."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benches import workloads
from boxwood import RleMasks
from tests.contract.cases.masks_to_boxes import blobs

# Small enough for hypothesis to find every way in which pixels can touch each other and the edges.
small_masks = arrays(
    bool, st.tuples(st.integers(0, 4), st.integers(1, 7), st.integers(1, 7)), elements=st.booleans(), fill=st.nothing()
)


@cache
def sam(size=(300, 400)):
    return RleMasks.from_resized(workloads.sam()[0], size, **workloads.SAM_CHAIN)


SCENES = {
    "blobs": lambda: blobs(7, 70, 130).numpy(),
    "noise": lambda: (torch.rand(3, 65, 67) < torch.tensor([0.1, 0.5, 0.9])[:, None, None]).numpy(),
    "chessboard": lambda: (np.indices((2, 9, 70)).sum(0) % 2).astype(bool),
    "empty and full": lambda: np.arange(2).astype(bool)[:, None, None].repeat(33, 1).repeat(129, 2),
    "one row": lambda: (torch.rand(4, 1, 200) < 0.7).numpy(),
    "one column": lambda: (torch.rand(4, 200, 1) < 0.7).numpy(),
    "no masks": lambda: np.zeros((0, 5, 6), bool),
    "sam": lambda: sam()[::3].to_dense(),
}
every_scene = pytest.mark.parametrize("scene", SCENES.values(), ids=list(SCENES))
