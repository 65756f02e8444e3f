"""roi_align, forward and backward."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import BEST_PEER, TORCHVISION, Call, Contest, Row, Target, scaling_row
from ..runtimes import onnx_peers
from ..variants import PASSES, VARIANT_TARGETS, beside_torchvision, leaf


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
            sampling_ratio=ratio,
            spatial_scale=scale,
        )
    return Contest([features, rois], contestants)


def row(workload: str, direction: str, times_torchvision: float, times_best_peer: float | None = None) -> Row:
    targets = [
        Target(TORCHVISION, times_torchvision),
        *([Target(BEST_PEER, times_best_peer)] if times_best_peer else []),
        *VARIANT_TARGETS,
    ]
    return Row(f"roi_align {direction} {workload}", partial(contest, workload, direction), targets)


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


ROWS = [
    row("box_head", "forward", 20, 8),
    row("mask_head", "forward", 20, 8),
    row("c4", "forward", 15, 8),
    row("few", "forward", 2),
    *(row(workload, "backward", 50) for workload in ("box_head", "mask_head", "c4")),
    *(scaling(direction, grow_map) for direction in PASSES for grow_map in (False, True)),
]
