"""The overlap of upright boxes against torchvision, and on the boxes where the two differ."""

from math import nan

import pytest
import torch
import torchvision
from torchvision.ops import box_convert

import boxwood.numpy
from benches import workloads
from boxwood import ops
from tests.contract.cases.box_iou import FORMATS, METRICS, scattered
from tests.support.accuracy import assert_identical
from tests.support.stand_in import also_on_stand_in

RELATIVES = {"giou": "generalized_box_iou", "diou": "distance_box_iou", "ciou": "complete_box_iou"}


@also_on_stand_in
class TestBoxIou:
    def test_iou_has_torchvisions_bits(self):
        """Anchor matching compares each IoU with the largest of its row for equality."""
        truths, anchors = workloads.anchors()
        anchors = anchors[:3_000]
        assert_identical(ops.box_iou(truths, anchors), torchvision.ops.box_iou(truths, anchors))
        assert_identical(ops.box_iou(anchors, truths), torchvision.ops.box_iou(anchors, truths))

    @pytest.mark.parametrize("fmt", FORMATS)
    def test_formats(self, fmt):
        first, second = scattered(9).double(), scattered(20).double()
        converted = [box_convert(boxes, "xyxy", fmt) for boxes in (first, second)]
        torch.testing.assert_close(ops.box_iou(*converted, fmt), torchvision.ops.box_iou(first, second))

    @pytest.mark.parametrize(("metric", "name"), RELATIVES.items())
    def test_relatives_and_their_losses(self, metric, name):
        first, second = (scattered(40).double().requires_grad_() for _ in range(2))
        torch.testing.assert_close(
            ops.box_iou(first, second, metric=metric), getattr(torchvision.ops, name)(first, second)
        )
        ours = 1 - ops.box_iou(first, second, aligned=True, metric=metric)
        theirs = getattr(torchvision.ops, f"{name}_loss")(first, second)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), [first, second]) for loss in (ours, theirs)))

    def test_a_box_inside_another(self):
        boxes = torch.tensor([[0.0, 0, 8, 8], [2, 2, 4, 6]])
        assert ops.box_iou(boxes, boxes).tolist() == [[1, 0.125], [0.125, 1]]
        assert ops.box_iou(boxes, boxes, metric="ios").tolist() == [[1, 1], [1, 1]]
        assert ops.box_iou(boxes, boxes, metric="iof").tolist() == [[1, 0.125], [1, 1]]

    @pytest.mark.parametrize("metric", METRICS)
    def test_two_points_give_zero_and_a_finite_gradient(self, metric):
        point = torch.tensor([[3.0, 4, 3, 4]], requires_grad=True)
        result = ops.box_iou(point, point.detach(), metric=metric)
        assert result.tolist() == [[0]]
        assert torch.autograd.grad(result, point)[0].isfinite().all()

    @pytest.mark.parametrize("metric", METRICS)
    def test_a_nan_spoils_only_its_own_pairs(self, metric):
        first, second = scattered(5), scattered(20)
        expected = ops.box_iou(first, second, metric=metric)
        first[2, 1] = second[7, 2] = expected[2] = expected[:, 7] = nan
        torch.testing.assert_close(ops.box_iou(first, second, metric=metric), expected, equal_nan=True, rtol=0, atol=0)

    def test_half_boxes_whose_areas_overflow(self):
        boxes = torch.tensor([[0, 0, 1024, 1024], [0, 0, 1024, 512]], dtype=torch.float16)
        assert ops.box_iou(boxes, boxes).tolist() == [[1, 0.5], [0.5, 1]]


def test_integers_that_float32_cannot_hold():
    boxes = [[2**25, 0, 2**25 + 2, 2], [2**25 + 1, 0, 2**25 + 2, 2]]
    assert ops.box_iou(torch.tensor(boxes), torch.tensor(boxes)).tolist() == [[1, 0.5], [0.5, 1]]
    assert boxwood.numpy.box_iou(boxes, boxes).tolist() == [[1, 0.5], [0.5, 1]]
