"""deform_conv2d, forward and backward, with torch's channels-last convolution as the yardstick."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import BEST_PEER, Call, Cliff, Contest, Contestant, Pair, Row, Target, scaling_row
from ..runtimes import onnx_peers
from ..shapes import in_both_libraries, in_each_pass, random_features, random_size
from ..variants import PASSES, beside_torchvision, channels_last, leaf, one_pass

CONV2D = "conv2d"
# bfloat16 features under autocast, which gives the weight their dtype.
AUTOCAST, CONV2D_BFLOAT16 = "boxwood autocast", "conv2d bfloat16"
HALF_PRODUCT_LAYERS = ["res3", "res4"]


def draw(workload: str, direction: str, widen: int = 1) -> tuple[list[Tensor], tuple]:
    """The tensors, and all the arguments in order."""
    layer = workloads.DEFORM_CONV[workload]
    operands = [leaf(tensor, direction) for tensor in workloads.deform_conv(workload, widen)]
    *leading, mask = operands
    return operands, (*leading, layer.stride, layer.padding, 1, mask)


def contest(workload: str, direction: str) -> Contest:
    layer = workloads.DEFORM_CONV[workload]
    operands, arguments = draw(workload, direction)
    input, offset, weight, bias, mask = operands
    # Positions become exact in float32, or rounding would pick the side of a pixel whose slope is the gradient.
    offset.detach().mul_(4096).round_().div_(4096)
    contestants = beside_torchvision("deform_conv2d", direction, *arguments)
    if direction == "forward":
        contestants += onnx_peers(
            "DeformConv",
            {"input": input, "offset": offset, "mask": mask},
            {"weight": weight, "bias": bias},
            order=["input", "weight", "offset", "bias", "mask"],
            group=layer.groups,
            kernel_shape=[layer.kernel] * 2,
            offset_group=layer.offset_groups,
            pads=[layer.padding] * 4,
            strides=[layer.stride] * 2,
        )

    def convolution(dtype: torch.dtype) -> Callable[[], Call]:
        plain = [leaf(tensor.to(dtype), direction) for tensor in (channels_last(input), channels_last(weight), bias)]
        return PASSES[direction](torch.nn.functional.conv2d, *plain, layer.stride, layer.padding, 1, layer.groups)

    def lowered(features: Tensor, *others: Any) -> Tensor:
        with torch.autocast(features.device.type, torch.bfloat16):
            return boxwood.ops.deform_conv2d(features, *others)

    contestants.append(Contestant(CONV2D, "yardstick", convolution(torch.float32)))
    contestants.append(Contestant(AUTOCAST, "ours", one_pass(lowered, direction, input.bfloat16(), *arguments[1:])))
    if workload in HALF_PRODUCT_LAYERS:
        contestants.append(Contestant(CONV2D_BFLOAT16, "yardstick", convolution(torch.bfloat16)))
    return Contest(operands, contestants)


def row(workload: str, direction: str, times_conv2d: float | None = None, times_best_peer: float | None = None) -> Row:
    targets = [
        *([Target(CONV2D, times_conv2d, at_most="time")] if times_conv2d else []),
        *([Target(BEST_PEER, times_best_peer)] if times_best_peer else []),
    ]
    return Row(f"deform_conv2d {direction} {workload}", partial(contest, workload, direction), targets)


def scaling(direction: str) -> Row:
    def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
        operands, arguments = draw("res4", direction, multiple)
        return operands, PASSES[direction](boxwood.ops.deform_conv2d, *arguments)

    return scaling_row(f"deform_conv2d {direction} scaling pixels", at_scale)


def random_layer(direction: str) -> Pair:
    images, groups = random_size(4), random.choice([1, 1, 2, random_size(32)])
    kernel, stride = random.choice([1, 3, 3, 5]), random_size(2)
    side, depth = random.choice([(40, 96), (40, 96), (6, 600)])
    height, width, channels, filters = map(random_size, (side, side, depth // groups, depth // groups))
    taps, output = random.choice([1, groups]) * kernel**2, [math.ceil(side / stride) for side in (height, width)]
    shapes = [(images, 2 * taps, *output), (groups * filters, channels, kernel, kernel), (groups * filters,)]
    *leading, mask = (leaf(torch.randn(shape), direction) for shape in [*shapes, (images, taps, *output)])
    input = random_features(direction, images, groups * channels, height, width)
    return in_both_libraries("deform_conv2d", direction, input, *leading, stride, kernel // 2, 1, mask)


def tiny_map(direction: str, side: int, multiple: int) -> Cliff:
    """Many weights for each pixel, beside torchvision."""
    shapes = (1, 512, side, side), (1, 18, side, side), (52 * multiple, 512, 3, 3)
    operands = [leaf(torch.randn(shape), direction) for shape in shapes]
    return Cliff(*in_both_libraries("deform_conv2d", direction, *operands, None, 1, 1), operands, most=1)


ROWS = [
    row("res3", "forward", 1.15, 1.2).with_headline("deform_conv2d in ResNet's third stage"),
    row("res4", "forward", 1.15, 1.2),
    row("video", "forward", 2, 3),
    row("res3", "backward").with_headline("deform_conv2d in ResNet's third stage, backward"),
    row("res4", "backward"),
    row("video", "backward"),
    *(row(name, direction, times_best_peer=1) for direction in PASSES for name in workloads.AWKWARD_DEFORM_CONV),
    *(scaling(direction) for direction in PASSES),
]
SWEEP = in_each_pass("deform_conv2d", random_layer)
PEER_PACKAGES = ["onnxruntime", "openvino"]
CLIFFS = {
    f"deform_conv2d {direction}, 512 channels on {side} x {side}": partial(tiny_map, direction, side)
    for direction in PASSES
    for side in (1, 3, 6)
}
