"""What rotated IoU does only on a GPU."""

import pytest
import torch

import boxwood.numpy
from boxwood import ops
from tests.contract.cases.box_iou_rotated import scattered
from tests.ops.overlap import test_box_iou_rotated
from tests.support.accuracy import assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


@test_box_iou_rotated.every_family
def test_iou_has_the_cpus_bits(family):
    """So NMS keeps the same boxes on both."""
    first, second = test_box_iou_rotated.FAMILIES[family](scattered(test_box_iou_rotated.COUNT).double())
    expected = boxwood.numpy.box_iou_rotated(first.numpy(), second.numpy(), aligned=True)
    assert_identical(ops.box_iou_rotated(first, second, aligned=True), torch.from_numpy(expected))
