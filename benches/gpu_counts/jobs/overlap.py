"""The overlap of boxes."""

from functools import partial

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ..job import Job, Rivals
from ..plain import Plain


def anchors(_images: int) -> Rivals:
    truths, anchors = workloads.anchors()
    anchors = anchors[:20_000]

    def plain(device: Plain) -> DeviceTensor:
        result = device.empty(len(truths), len(anchors))
        device.launch("plain_box_iou", result.twin.numel(), [truths, anchors, result], result.twin.shape)
        return result

    return Rivals(partial(ops.box_iou, truths, anchors), plain)


JOBS = [Job("box_iou anchors", anchors)]
