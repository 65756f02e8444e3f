"""What rotated IoU and NMS do only on a GPU."""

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


@pytest.mark.parametrize("metric", ["iou", "iof", "probiou"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e9), (1e-11, 0), (1e-30, 0), (1e8, 0), (1e60, 0)])
def test_bounds_in_float32_lose_no_pair(metric, scale, shift):
    """Most pairs are apart, and some barely meet."""
    first, second = (scattered(count, side=900).double() for count in (37, 300))
    first[:, 4] = 90 * torch.randint(4, (37,))
    second[:37] = test_box_iou_rotated.slid(first, 1 - 1e-12, 0)
    lengths, origin = torch.tensor([[scale] * 4 + [1], [shift, -shift, 0, 0, 0]], dtype=torch.float64)
    first, second = (boxes * lengths + origin for boxes in (first, second))
    expected = boxwood.numpy.box_iou_rotated(first.numpy(), second.numpy(), metric=metric)
    assert_identical(ops.box_iou_rotated(first, second, metric=metric), torch.from_numpy(expected))


@test_box_iou_rotated.every_family
@pytest.mark.parametrize("metric", ["iou", "ios", "probiou"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nms_decides_as_the_cpu_does_on_either_side_of_the_threshold(family, metric, dtype):
    """Each pair has a label. The thresholds are nearer to some pair's overlap than float32 can tell."""
    count = 32
    pairs = test_box_iou_rotated.FAMILIES[family](scattered(test_box_iou_rotated.COUNT, side=30).double())
    first, second = (boxes[:count].to(dtype).numpy() for boxes in pairs)
    overlaps = torch.from_numpy(boxwood.numpy.box_iou_rotated(first, second, True, metric))[:3]
    boxes = torch.cat([torch.from_numpy(first), torch.from_numpy(second)])
    scores, labels = torch.rand(2 * count), torch.arange(count).repeat(2)
    for threshold in [0.0, *overlaps.tolist(), *overlaps.nextafter(overlaps - 1).tolist()]:
        expected = boxwood.numpy.nms_rotated(boxes.numpy(), scores.numpy(), threshold, labels.numpy(), metric=metric)
        assert_identical(ops.nms_rotated(boxes, scores, threshold, labels, metric=metric), torch.from_numpy(expected))
