"""Integer boxes that float32 cannot hold give what the same boxes give in float64."""

import numpy as np
import pytest
import torch

import boxwood.numpy
from boxwood import ops
from tests.support.accuracy import assert_identical
from tests.support.stand_in import also_on_stand_in

FAR = 2**25
TWINS, SCORES = torch.tensor([[FAR, 0, FAR + 2, 2]] * 2), torch.tensor([0.9, 0.8])
SUPPRESSIONS = {
    "nms": lambda boxes, threshold: ops.nms(boxes, SCORES, threshold),
    "batched_nms": lambda boxes, threshold: ops.batched_nms(boxes, SCORES, torch.zeros(2), threshold),
    "multiclass_nms": lambda boxes, threshold: (
        kept := ops.multiclass_nms(boxes[None], SCORES[None, :, None], threshold, 2)[0]
    )[kept >= 0],
}


@also_on_stand_in
@pytest.mark.parametrize("name", SUPPRESSIONS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint32], ids=str)
def test_twins_far_from_the_origin_suppress_each_other(name, dtype):
    assert SUPPRESSIONS[name](TWINS.to(dtype), 0.5).tolist() == [0]


@also_on_stand_in
@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_small_integers_keep_their_float32_iou(name):
    # Their IoU is a tenth. In float32 that is above 0.1, and in float64 it is not.
    boxes = torch.tensor([[0, 0, 10, 1], [0, 0, 1, 1]])
    assert SUPPRESSIONS[name](boxes, 0.1).tolist() == [0]
    assert SUPPRESSIONS[name](boxes - FAR, 0.1).tolist() == [0, 1]


def test_soft_nms():
    assert ops.soft_nms(TWINS, SCORES)[0].tolist() == [0]


def test_numpy_and_nested_lists():
    assert boxwood.numpy.nms(TWINS.tolist(), [0.9, 0.8], 0.5).tolist() == [0]


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"])
def test_rois_on_a_very_long_map(name):
    start = 2**24 + 1
    input = torch.zeros(1, 1, 2, start + 15, dtype=torch.float16)
    input[..., -20:] = torch.arange(20) ** 2
    table = torch.tensor([[0, start, 0, start + 2, 1]])
    expected = getattr(ops, name)(input, table.double(), 1)
    assert not torch.equal(getattr(ops, name)(input, table.float(), 1), expected)
    for boxes in (table, [table[:, 1:]], [table[:, 1:], torch.tensor([])]):
        assert_identical(getattr(ops, name)(input.expand(2, -1, -1, -1), boxes, 1), expected)
    for arrays in (table.numpy(), [table[:, 1:].numpy()], [table[:, 1:].numpy().astype(np.uint64)]):
        assert_identical(torch.from_numpy(getattr(boxwood.numpy, name)(input.numpy(), arrays, 1)), expected)
