"""Scenes large enough for the grid to sort boxes into tiers and to grow."""

import pytest
import torch

from benches.workloads import scattered_boxes
from boxwood import ops
from tests.contract.cases.nms import peer
from tests.support.accuracy import assert_identical


def thin(count, axis):
    boxes = scattered_boxes(count, 1000, 1000, 1, 2)
    boxes[:, 2 + axis] += 500
    return boxes


SCENES = {
    "huge and small": lambda: [scattered_boxes(2500, 1000, 1000, 800, 2000), scattered_boxes(3500, 1000, 1000, 5, 20)],
    "every size": lambda: [scattered_boxes(6000, 1000, 1000, 1e-3, 1e3)],
    "lines both ways": lambda: [thin(3000, 0), thin(3000, 1)],
    "vanishing and ordinary": lambda: [scattered_boxes(3000, 1000, 1000, 5, 50) * scale for scale in (1, 1e-23)],
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("threshold", [0, 1e-20, 0.1, 0.5, 0.9])
def test_boxes_of_very_different_sizes(scene, threshold):
    boxes = torch.cat(SCENES[scene]())
    boxes = torch.cat([boxes, boxes[::3] * (1 + 1e-4 * torch.randn(len(boxes[::3]), 4))])
    scores = torch.randperm(len(boxes)).float()
    assert_identical(ops.nms(boxes, scores, threshold), peer(boxes, scores, threshold))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_iou_is_above_one(dtype):
    boxes, scores = torch.tensor([[0.1, 0.2, 10.3, 10.7, 33]] * 500, dtype=dtype), -torch.arange(500.0)
    assert ops.nms(boxes[:, :4], scores, 1).tolist() == ops.nms_rotated(boxes, scores, 1).tolist() == list(range(500))
    assert ops.nms(boxes[:, :4], scores, 1, max_output=3).tolist() == [0, 1, 2]
