"""The calls that are checked. They are small, but cross the borders of maps and fill no vector or warp evenly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check import nms
from boxwood._decompositions import roi_align, roi_pool
from boxwood._decompositions.box_iou_rotated import box_iou_rotated
from boxwood._decompositions.deform_conv2d import deform_conv2d
from boxwood._decompositions.ms_deform_attn import ms_deform_attn
from boxwood._decompositions.roi_align_rotated import roi_align_rotated


@dataclass(frozen=True)
class Case:
    """Both functions take the `features`, which get gradients, and then the `others`, which get none."""

    name: str
    operator: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    features: list[Tensor]
    others: list[Tensor]


def _case(reference: Callable[..., Tensor], features: list[Tensor], others: list[Tensor], **settings: Any) -> Case:
    name = reference.__name__

    def bind(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if reference is roi_align.multi_scale_roi_align:
            return lambda *args: function(list(args[:-1]), args[-1], **settings)
        return partial(function, **settings)

    label = name + " adaptive" * (settings.get("sampling_ratio") == 0)
    return Case(label, bind(getattr(ops, name)), bind(reference), features, others)


def _multiclass_ids(boxes: Tensor, scores: Tensor, **settings: Any) -> Tensor:
    indices, labels, _ = ops.multiclass_nms(boxes, scores, **settings)
    return indices * scores.shape[2] + labels


def all_cases() -> list[Case]:
    generator = torch.Generator().manual_seed(0)
    normal, uniform = partial(torch.randn, generator=generator), partial(torch.rand, generator=generator)

    def boxes(count: int) -> Tensor:
        """With sides of 1 to 64, on and around an image of 56 x 44."""
        centres, halves = uniform(count, 2) * torch.tensor([72, 60]) - 8, 64 ** uniform(count, 2) / 2
        return torch.cat([centres - halves, centres + halves], 1)

    def turned(count: int) -> Tensor:
        near, far = boxes(count).chunk(2, 1)
        return torch.cat([(near + far) / 2, far - near, 360 * uniform(count, 1)], 1)

    crowd = [boxes(100).repeat(13, 1) * (1 + normal(1300, 4) / 100), uniform(1300)]
    rois = [torch.cat([torch.arange(45)[:, None] % 2, boxes(45)], 1)]
    pyramid = [normal(2, 40, 22 >> level, 28 >> level) for level in range(3)]
    odd, sensitive = [normal(2, 37, 22, 28)], [normal(2, 5 * 12, 22, 28)]
    bins: dict[str, Any] = {"output_size": (3, 4), "spatial_scale": 0.5}
    levels = {"output_size": (7, 7), "spatial_scales": [0.5, 0.25, 0.125], "canonical_scale": 8, "canonical_level": 2}
    convolution = [normal(2, 20, 13, 11), 2 * normal(2, 36, 7, 11), normal(18, 10, 3, 3) / 8, normal(18)]
    return [
        _case(nms.nms, [], crowd, iou_threshold=0.5),
        _case(nms.batched_nms, [], [*crowd, torch.arange(1300) % 3], iou_threshold=0.5),
        _case(nms.nms_rotated, [], [turned(15).repeat(6, 1) + normal(90, 5) / 4, uniform(90)], iou_threshold=0.5),
        Case(
            "multiclass_nms",
            partial(_multiclass_ids, iou_threshold=0.5, max_output=100),
            partial(nms.multiclass_ids, iou_threshold=0.5, max_output=100),
            [],
            [boxes(45).repeat(2, 3, 1) + normal(2, 135, 4) / 8, uniform(2, 135, 3)],
        ),
        Case("soft_nms", lambda *args: ops.soft_nms(args[0], args[1])[0], nms.soft_picks, [], [t[:300] for t in crowd]),
        _case(box_iou_rotated, [turned(45), turned(70)], [], aligned=False),
        _case(roi_align_rotated, odd, [torch.cat([rois[0][:, :1], turned(45)], 1)], **bins, sampling_ratio=0),
        _case(roi_align.roi_align, pyramid[:1], rois, **bins, sampling_ratio=2, aligned=False),
        _case(roi_align.roi_align, odd, rois, **bins, sampling_ratio=0, aligned=True),
        _case(roi_align.multi_scale_roi_align, pyramid, rois, **levels, sampling_ratio=2, aligned=False),
        _case(roi_pool.roi_pool, odd, rois, **bins),
        _case(roi_align.ps_roi_align, sensitive, rois, **bins, sampling_ratio=2),
        _case(roi_pool.ps_roi_pool, sensitive, rois, **bins),
        Case(
            "deform_conv2d",
            lambda *args: ops.deform_conv2d(args[0], args[1], args[2], args[3], (2, 1), 1, 1, args[4]),
            partial(deform_conv2d, stride=[2, 1], padding=[1] * 4, dilation=[1, 1]),
            [*convolution, uniform(2, 18, 7, 11)],
            [],
        ),
        Case(
            "ms_deform_attn",
            lambda value, at, weights, shapes: ops.ms_deform_attn(value, shapes, at, weights),
            lambda value, at, weights, shapes: ms_deform_attn(value, shapes, at, weights, None),
            [normal(2, 178, 3, 20), 1.2 * uniform(2, 45, 3, 2, 3, 2) - 0.1, uniform(2, 45, 3, 2, 3)],
            [torch.tensor([[11, 13], [5, 7]])],
        ),
    ]
