"""roi_pool and the position-sensitive operators, forward and backward."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision

import boxwood.ops

from .. import workloads
from ..row import BOXWOOD, TORCHVISION, Cliff, Contest, Contestant, Row, Target, bound
from ..runtimes import onnx_peers, openvino_peer
from ..shapes import head_sweep, in_both_libraries, large_output, roi_sweep
from ..variants import beside_torchvision, roi_targets


def roi_pool(direction: str) -> Contest:
    features, rois, size, scale, _ = workloads.roi("vgg")
    features = features.bfloat16().float()  # Or rounding would move the maxima of the bfloat16 variant.
    contestants = beside_torchvision("roi_pool", direction, features, rois, size, scale)
    if direction == "forward":
        inputs = {"features": features, "rois": rois}
        onnxruntime, _ = onnx_peers("MaxRoiPool", inputs, {}, pooled_shape=[size, size], spatial_scale=scale)
        contestants += [onnxruntime, openvino_peer("roi_pooling", inputs, output_roi=[size, size], spatial_scale=scale)]
    return Contest([features, rois], contestants)


def roi_pool_with_argmax() -> Contest:
    features, rois, size, scale, _ = workloads.roi("vgg")
    arguments = features.requires_grad_(), rois, size, scale
    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.roi_pool, *arguments))
    return Contest(
        [features, rois], [ours, Contestant(TORCHVISION, "peer", bound(torchvision.ops.roi_pool, *arguments))]
    )


def ps_roi_align(direction: str) -> Contest:
    features, rois, *options = workloads.roi("rfcn")
    return Contest([features, rois], beside_torchvision("ps_roi_align", direction, features, rois, *options))


def ps_roi_pool(direction: str) -> Contest:
    features, rois, size, scale, _ = workloads.roi("rfcn")
    channels, height, width = features.shape[1:]
    if direction == "backward":
        # torchvision's gradient is wrong for a box that reaches the last row or column, so none does.
        rois[:, 1:].clamp_(max=(torch.tensor([width, height, width, height]) - 2) / scale)
    contestants = beside_torchvision("ps_roi_pool", direction, features, rois, size, scale)
    if direction == "forward":
        contestants.append(
            openvino_peer(
                "psroi_pooling",
                {"features": features, "rois": rois},
                output_dim=channels // size**2,
                group_size=size,
                spatial_scale=scale,
                spatial_bins_x=1,
                spatial_bins_y=1,
                mode="average",
            )
        )
    return Contest([features, rois], contestants)


def row(contest: Callable[[str], Contest], workload: str, direction: str, *factors: float) -> Row:
    return Row(
        f"{contest.__name__} {direction} {workload}", partial(contest, direction), roi_targets(direction, *factors)
    )


def few_channels(channels: int, multiple: int) -> Cliff:
    """With a gradient wanted, beside torchvision."""
    features, boxes = (
        torch.randn(1, channels, 100, 100, requires_grad=True),
        workloads.scattered_boxes(1_000 * multiple, 100, 100, 5, 100),
    )
    return Cliff(*in_both_libraries("roi_pool", "forward", features, [boxes], 7), [features, boxes], most=1)


ROWS = [
    row(roi_pool, "vgg", "forward", 12, 1.6).with_headline("roi_pool in Fast R-CNN"),
    Row("roi_pool forward vgg with argmax", roi_pool_with_argmax, [Target(TORCHVISION, 12)]),
    row(roi_pool, "vgg", "backward", 2),
    row(ps_roi_align, "rfcn", "forward", 5),
    row(ps_roi_align, "rfcn", "backward", 4),
    row(ps_roi_pool, "rfcn", "forward", 3),
    row(ps_roi_pool, "rfcn", "backward", 2),
]
SWEEP = {
    **roi_sweep("roi_pool"),
    **roi_sweep("ps_roi_align"),
    **roi_sweep("ps_roi_pool"),
}
MODEL_SWEEP = head_sweep("roi_pool") | head_sweep("ps_roi_align") | head_sweep("ps_roi_pool")
PEER_PACKAGES = ["onnxruntime", "openvino"]
CLIFFS = {
    "roi_pool backward of a large output": large_output("roi_pool"),
    **{f"roi_pool with a gradient, {channels} channels": partial(few_channels, channels) for channels in (1, 2, 3)},
}
