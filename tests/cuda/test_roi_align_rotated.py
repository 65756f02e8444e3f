"""The ways in which a GPU divides rotated RoIAlign between blocks and threads."""

from math import inf

import pytest
import torch

from boxwood import ops
from tests.contract.cases.roi_align_rotated import CASE
from tests.contract.oracle import Oracle, laid_out
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.layouts import channels_last

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]

BOXES = torch.tensor([[0, 5, 4, 9, 6, 33], [1, 9, 1, 7, 11, -100.0]])
# Channels, bins and the sampling ratio.
SHAPES = {
    "two runs of channels": (140, (2, 3), 2),
    "a last run that is not whole fours": (131, (2, 3), 2),
    "two runs of bins": (12, (9, 9), 1),
    "two runs of bins with few channels": (4, (33, 33), 1),
    "several batches": (8, (5, 7), 5),
    "the most samples that are shared": (8, (3, 3), 8),
    "too many samples to share": (8, (2, 2), 9),
}


@pytest.mark.parametrize(("channels", "bins", "ratio"), SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_every_schedule(host, channels, bins, ratio, is_deterministic):
    host.is_deterministic = is_deterministic
    features = torch.randn(2, channels, 9, 11)
    oracle = Oracle(CASE, {"input": features, "boxes": BOXES, "output_size": bins, "sampling_ratio": ratio})
    oracle.check()
    oracle.check(laid_out(CASE.function, channels_last), "channels-last", layout=channels_last)


def test_small_box_far_from_the_origin_is_accurate():
    boxes = torch.tensor([[0, 4000.3, 2.1, 5, 3, 17]])
    Oracle(CASE, {"input": torch.randn(1, 4, 5, 4096), "boxes": boxes, "output_size": 3, "sampling_ratio": 2}).check()


@pytest.mark.parametrize("ratio", [8, 200])
@pytest.mark.parametrize("value", [0.7, inf])
def test_long_sums_of_equal_terms(ratio, value):
    features = torch.full((1, 4, 6, 6), value)
    output = torch.ops.boxwood.roi_align_rotated(features, torch.tensor([[0.0, 3, 3, 3, 3, 20]]), [1, 1], 1.0, ratio)
    assert_accurate(output, features[..., :1, :1].double())


def test_offsets_past_2_to_the_31(host):
    features = torch.randn(2, 8, 9, 11).half()
    expected = ops.roi_align_rotated(features, BOXES, 2, 1.0, 2)
    assert_identical(host.run("roi_align_rotated", (host.far_apart(features), BOXES, (2, 2), 1.0, 2)), expected)
