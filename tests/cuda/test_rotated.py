"""The edges of rotated boxes and multi-class NMS on the stand-in device."""

import pytest
import torch

import boxwood.numpy
from boxwood import InputError, _native, ops
from tests.contract.cases.box_iou_rotated import scattered
from tests.cuda.adoption import adopt
from tests.ops.nms import test_relatives
from tests.ops.overlap import test_box_iou_rotated
from tests.ops.roi import test_roi_align_rotated
from tests.support.accuracy import assert_identical

adopt(
    globals(),
    test_box_iou_rotated,
    without=["test_decomposition_against_exact_clipping", "test_descent_on_the_iou_finds_the_target"],
)
adopt(globals(), test_relatives, without=["TestSoft"])
adopt(globals(), test_roi_align_rotated, without=["test_adaptive_sampling_says_why_it_cannot_be_decomposed"])


@test_box_iou_rotated.every_family
def test_iou_has_the_cpus_bits(family):
    """So NMS keeps the same boxes on both."""
    first, second = test_box_iou_rotated.FAMILIES[family](scattered(test_box_iou_rotated.COUNT).double())
    expected = boxwood.numpy.box_iou_rotated(first.numpy(), second.numpy(), aligned=True)
    assert_identical(ops.box_iou_rotated(first, second, aligned=True), torch.from_numpy(expected))


def test_native_soft_nms_refuses_the_device(host):
    boxes, scores = host.upload([torch.ones(1, 4), torch.ones(1)])
    with pytest.raises(InputError, match="on the CPU"):
        _native.soft_nms(boxes, scores, None, (0.3, 0.5, 0.0, "linear"), None)
