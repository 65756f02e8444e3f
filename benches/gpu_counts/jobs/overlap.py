"""The overlap of boxes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ..job import Job, Rivals
from ..plain import Plain


def every_pair(operator: Callable[[Tensor, Tensor], Tensor], kernel: str, first: Tensor, second: Tensor) -> Rivals:
    def plain(device: Plain) -> DeviceTensor:
        result = device.empty(len(first), len(second))
        device.launch(kernel, result.twin.numel(), [first, second, result], result.twin.shape)
        return result

    return Rivals(partial(operator, first, second), plain)


def anchors(_images: int) -> Rivals:
    truths, anchors = workloads.anchors()
    return every_pair(ops.box_iou, "plain_box_iou", truths, anchors[:20_000])


def rotated_anchors(_images: int) -> Rivals:
    truths, anchors = map(workloads.turned, workloads.anchors())
    return every_pair(ops.box_iou_rotated, "plain_box_iou_rotated", truths, anchors[:20_000])


def rotated_detections(_images: int) -> Rivals:
    """A detector's boxes crowd on a few objects, so that many pairs do overlap."""
    boxes = workloads.recorded("mtcnn_astronaut_rotated")[0]
    first, second = boxes[torch.randperm(len(boxes))[:1_000]].chunk(2)
    return every_pair(ops.box_iou_rotated, "plain_box_iou_rotated", first, second)


JOBS = [
    Job("box_iou anchors", anchors),
    Job("box_iou_rotated anchors", rotated_anchors),
    Job("box_iou_rotated detections", rotated_detections),
]
