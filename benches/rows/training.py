"""The sizes that people train with on a GPU, in float32 and under bfloat16 autocast."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from types import ModuleType
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import boxwood.ops
from boxwood._check import workloads as shared

from .. import grid_sample_attention, workloads
from ..plain_kernels import ops as plain
from ..row import BOXWOOD, GRID_SAMPLE, PLAIN, TORCHVISION, Call, Contest, Contestant, Row, Target, bound, plain_peer
from ..suppression import judged
from ..variants import PASSES, channels_last, leaf, one_pass
from . import ms_deform_attn, nms, postprocessing
from .rotated import iou_difference

BATCHES = [2, 16]
DEFORM_BATCH, ATTENTION_BATCH, HEAD_BATCH = 8, 2, 32
CHANNELS_LAST = "boxwood channels-last"

Function = Callable[..., Tensor]


def in_precision(function: Function, autocast: bool) -> Function:
    """Only the forward pass runs under autocast, as torch advises."""
    return torch.autocast(torch.empty(0).device.type, torch.bfloat16)(function) if autocast else function


def activations(tensor: Tensor, autocast: bool) -> Tensor:
    """What the layer before would have made."""
    return tensor.bfloat16() if autocast else tensor


def beside_torchvision(ours: Function, theirs: Function, direction: str, features: Any, *others: Any) -> Contest:
    contestants = [
        Contestant(BOXWOOD, "ours", one_pass(ours, direction, features, *others)),
        Contestant(CHANNELS_LAST, "ours", one_pass(ours, direction, tree_map(channels_last, features), *others)),
        Contestant(TORCHVISION, "peer", one_pass(theirs, direction, features, *others)),
    ]
    return Contest([each for each in tree_leaves([features, others]) if isinstance(each, Tensor)], contestants)


def pyramid(direction: str, images: int, autocast: bool) -> Contest:
    features, *others = shared.training_pyramid(images, shared.ROIS)
    features = tree_map(partial(activations, autocast=autocast), features)
    ours, theirs = (
        in_precision(ops.MultiScaleRoIAlign(list(features), shared.BINS, 2).forward, autocast)
        for ops in (boxwood.ops, torchvision.ops)
    )
    return beside_torchvision(ours, theirs, direction, features, *others)


def on_one_map(operator: str, direction: str, images: int) -> Contest:
    ours, theirs = (getattr(ops, operator) for ops in (boxwood.ops, torchvision.ops))
    return beside_torchvision(ours, theirs, direction, *shared.on_one_map(operator, images, shared.ROIS))


def rotated(direction: str, images: int) -> Contest:
    """torchvision has no such operator, so the CPU is the judge."""
    features, upright, *settings = shared.on_one_map("roi_align", images, shared.ROIS)
    rois = workloads.turned_rois(upright)

    def prepare(ops: ModuleType, features: Tensor, rois: Tensor) -> Callable[[], Call]:
        return one_pass(ops.roi_align_rotated, direction, features, rois, *settings)

    contestants = [
        Contestant(BOXWOOD, "ours", prepare(boxwood.ops, features, rois)),
        Contestant(CHANNELS_LAST, "ours", prepare(boxwood.ops, channels_last(features), rois)),
        plain_peer(prepare(plain, features, rois)),
    ]
    return Contest([features, rois], contestants, on_cpu=lambda: prepare(boxwood.ops, features.cpu(), rois.cpu())()())


def rotated_anchors() -> Contest:
    sets = [workloads.turned(boxes) for boxes in workloads.anchors()]
    ours, theirs = (bound(ops.box_iou_rotated, *sets) for ops in (boxwood.ops, plain))
    contestants = [Contestant(BOXWOOD, "ours", ours), plain_peer(theirs)]
    return Contest(sets, contestants, iou_difference, lambda: boxwood.ops.box_iou_rotated(*map(Tensor.cpu, sets)))


def rotated_suppression(workload: str) -> Contest:
    *operands, threshold = workloads.rotated_nms(workload)
    ours, theirs = (bound(ops.nms_rotated, *operands, threshold) for ops in (boxwood.ops, plain))
    contestants = [Contestant(BOXWOOD, "ours", ours), plain_peer(theirs)]
    return judged(operands, contestants, partial(boxwood.ops.nms_rotated, iou_threshold=threshold))


def in_float32(input: Tensor, *others: Any) -> Tensor:
    """torchvision's autocast rule for `deform_conv2d`, which it registers only for GPUs."""
    widened = tree_map_only(Tensor, Tensor.float, (input, *others))
    with torch.autocast("cpu", enabled=False):
        return torchvision.ops.deform_conv2d(*widened).to(input.dtype)


def deform_conv2d(direction: str, autocast: bool) -> Contest:
    input, offset, weight, bias, mask = workloads.deform_conv("res3", images=DEFORM_BATCH)
    # Positions become exact in float32, or rounding would pick the side of a pixel whose slope is the gradient.
    offset = (4096 * offset).round() / 4096
    input, offset, mask = (activations(tensor, autocast) for tensor in (input, offset, mask))
    *others, mask = (leaf(tensor, direction) for tensor in (offset, weight, bias, mask))
    ours, theirs = (in_precision(ops.deform_conv2d, autocast) for ops in (boxwood.ops, torchvision.ops))
    return beside_torchvision(ours, in_float32 if input.is_cpu else theirs, direction, input, *others, 1, 1, 1, mask)


def attention(passes: str, autocast: bool) -> Contest:
    values, shapes, locations, weights = zip(
        *(ms_deform_attn.draw("encoder") for _ in range(ATTENTION_BATCH)), strict=True
    )
    operands = activations(torch.cat(values), autocast), shapes[0], torch.cat(locations), torch.cat(weights)
    ours, theirs = (
        ms_deform_attn.PASSES[passes](in_precision(ops.ms_deform_attn, autocast), *operands)
        for ops in (boxwood.ops, grid_sample_attention)
    )
    levels = plain.attention_levels(shapes[0])
    contestants = [
        Contestant(BOXWOOD, "ours", ours),
        Contestant(GRID_SAMPLE, "peer", theirs),
        plain_peer(ms_deform_attn.PASSES[passes](plain.ms_deform_attn, operands[0], levels, *operands[2:])),
    ]
    return Contest(operands, contestants)


def suppression(workload: str) -> Contest:
    return nms.contest(*workloads.nms(workload))


def row(name: str, build: Callable[..., Contest], *args: Any, rivals: Sequence[str] = (TORCHVISION,)) -> Row:
    return Row(f"training {name}", partial(build, *args), [Target(rival, 2) for rival in rivals], is_training=True)


PRECISIONS = {False: "", True: ", autocast"}
ROWS = [
    *(
        row(
            f"MultiScaleRoIAlign {direction}, {images} images{PRECISIONS[autocast]}",
            pyramid,
            direction,
            images,
            autocast,
        )
        for images, autocast, direction in product(BATCHES, PRECISIONS, PASSES)
    ),
    *(
        row(f"deform_conv2d {direction} res3{PRECISIONS[autocast]}", deform_conv2d, direction, autocast)
        for autocast, direction in product(PRECISIONS, PASSES)
    ),
    *(
        row(
            f"ms_deform_attn {passes} encoder{PRECISIONS[autocast]}",
            attention,
            passes,
            autocast,
            rivals=[GRID_SAMPLE, PLAIN],
        )
        for autocast, passes in product(PRECISIONS, ms_deform_attn.PASSES)
    ),
    *(row(f"nms of {workloads.NMS[name][0]:,} boxes", suppression, name) for name in ("frame", "proposals", "crowded")),
    row(f"multiclass_nms, {HEAD_BATCH} images", postprocessing.multiclass, 0.001, HEAD_BATCH),
    *(
        row(f"{operator} {direction}, {images} images", on_one_map, operator, direction, images)
        for operator, images, direction in product(["roi_pool", "ps_roi_align", "ps_roi_pool"], BATCHES, PASSES)
    ),
    *(
        row(f"roi_align_rotated {direction}, {images} images", rotated, direction, images, rivals=[PLAIN])
        for images, direction in product(BATCHES, PASSES)
    ),
    row("box_iou_rotated anchors", rotated_anchors, rivals=[PLAIN]),
    *(
        row(f"nms_rotated of {workloads.NMS[name][0]:,} boxes", rotated_suppression, name, rivals=[PLAIN])
        for name in ("frame", "proposals", "crowded")
    ),
]
