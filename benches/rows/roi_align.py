"""roi_align, on one map and on a pyramid, forward and backward."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torchvision
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import Call, Contest, Contestant, Pair, Row, Target, bound, scaling_row
from ..runtimes import onnx_peers
from ..shapes import (
    SWEPT_PASSES,
    head_sweep,
    in_each_pass,
    large_output,
    random_boxes,
    random_features,
    random_size,
    roi_sweep,
)
from ..variants import PASSES, beside_torchvision, leaf, roi_targets

FLOOR = "floor"
WITH_FLOOR = ["box_head", "mask_head", "c4"]
MOST_TIMES_FLOOR = {"box_head": 1.8, "c4": 1.5}


def floor(features: Tensor, result_shape: tuple[int, ...]) -> Contestant:
    """The least that any forward pass must do: read the map once, and fill a fresh result on huge pages."""

    def move_bytes() -> Tensor:
        features.sum()
        # NumPy asks for huge pages under a large array, and torch does not.
        return torch.from_numpy(np.empty(result_shape, np.float32)).fill_(1)

    return Contestant(FLOOR, "yardstick", bound(move_bytes), cpu_only=True)


def contest(workload: str, direction: str) -> Contest:
    features, rois, size, scale, ratio = workloads.roi(workload)
    contestants = beside_torchvision("roi_align", direction, features, rois, size, scale, ratio)
    if direction == "forward":
        contestants += onnx_peers(
            "RoiAlign",
            {"features": features, "boxes": rois[:, 1:], "images": rois[:, 0].long()},
            {},
            coordinate_transformation_mode="output_half_pixel",
            output_height=size,
            output_width=size,
            sampling_ratio=max(ratio, 0),
            spatial_scale=scale,
        )
        if workload in WITH_FLOOR:
            contestants.append(floor(features, (len(rois), features.shape[1], size, size)))
    return Contest([features, rois], contestants)


def row(workload: str, direction: str, *factors: float) -> Row:
    goals = roi_targets(direction, *factors)
    if direction == "forward" and workload in MOST_TIMES_FLOOR:
        goals.append(Target(FLOOR, MOST_TIMES_FLOOR[workload], at_most="time"))
    return Row(f"roi_align {direction} {workload}", partial(contest, workload, direction), goals)


def pyramid(direction: str) -> Contest:
    features, boxes, image_shapes = workloads.pyramid()
    contestants = beside_torchvision(
        lambda library: library.MultiScaleRoIAlign(list(features), 7, 2), direction, features, boxes, image_shapes
    )
    return Contest([*features.values(), *boxes], contestants)


def scaling(direction: str, grow_map: bool) -> Row:
    """More RoIs on the same map or, with `grow_map`, at the same density on a wider one."""

    def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
        maps, boxes, sizes, scales, ratios = zip(*(workloads.roi("box_head") for _ in range(multiple)), strict=True)
        features = leaf(torch.cat(maps, 3) if grow_map else maps[0], direction)
        step = maps[0].shape[3] / scales[0] * grow_map
        rois = torch.cat([part + i * step * torch.tensor([0, 1, 0, 1, 0]) for i, part in enumerate(boxes)])
        return [features, rois], PASSES[direction](
            boxwood.ops.roi_align, features, rois, sizes[0], scales[0], ratios[0]
        )

    return scaling_row(f"roi_align {direction} scaling {'pixels' if grow_map else 'RoIs'}", at_scale)


def random_pyramid(direction: str) -> Pair:
    images, channels, side, bins = random_size(4), random_size(256), 32 * random_size(16), random_size(14)
    levels = range(2, 2 + random_size(4))
    maps = {str(k): random_features(direction, images, channels, side >> k, side >> k) for k in levels}
    arguments = maps, [random_boxes(random_size(200), side, side) for _ in range(images)], [(side, side)] * images
    modules = (ops.MultiScaleRoIAlign(list(maps), bins, 2) for ops in (boxwood.ops, torchvision.ops))
    ours, theirs = (SWEPT_PASSES[direction](module, *arguments)() for module in modules)
    return ours, theirs


ROWS = [
    row("box_head", "forward", 20, 8).with_headline("roi_align in a box head"),
    row("mask_head", "forward", 20, 8),
    row("c4", "forward", 15, 8),
    row("few", "forward", 2),
    row("mask_targets", "forward", 3),
    row("small_map", "forward", 3),
    row("box_head", "backward", 50).with_headline("roi_align in a box head, backward"),
    row("mask_head", "backward", 50),
    row("c4", "backward", 50),
    row("small_map", "backward", 3),
    *(scaling(direction, grow_map) for direction in PASSES for grow_map in (False, True)),
    Row("MultiScaleRoIAlign forward pyramid", partial(pyramid, "forward"), roi_targets("forward", 15)),
    Row("MultiScaleRoIAlign backward pyramid", partial(pyramid, "backward"), roi_targets("backward", 40)),
]
SWEEP = roi_sweep("roi_align") | in_each_pass("MultiScaleRoIAlign", random_pyramid)
MODEL_SWEEP = head_sweep("roi_align")
PEER_PACKAGES = ["onnxruntime", "openvino"]
CLIFFS = {"roi_align backward of a large output": large_output("roi_align")}
