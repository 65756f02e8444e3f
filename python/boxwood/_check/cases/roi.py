from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw, plain_case
from boxwood._decompositions.crop_boxes import crop_boxes
from boxwood._decompositions.letterbox import letterbox
from boxwood._decompositions.roi_align import multi_scale_roi_align, ps_roi_align, roi_align
from boxwood._decompositions.roi_align_rotated import roi_align_rotated
from boxwood._decompositions.roi_pool import ps_roi_pool, roi_pool


def _on_pyramid(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda fine, middle, coarse, rois: function(
        [fine, middle, coarse],
        rois,
        (7, 7),
        [0.5, 0.25, 0.125],
        sampling_ratio=2,
        aligned=False,
        canonical_scale=8,
        canonical_level=2,
    )


def cases(draw: Draw) -> list[Case]:
    images = torch.arange(45)[:, None] % 2
    rois, turned = [torch.cat([images, draw.boxes(45)], 1)], [torch.cat([images, draw.rotated_boxes(45)], 1)]
    pyramid = [draw.normal(2, 40, 22 >> level, 28 >> level) for level in range(3)]
    odd, sensitive = [draw.normal(2, 37, 22, 28)], [draw.normal(2, 5 * 12, 22, 28)]
    bins = {"output_size": (3, 4), "spatial_scale": 0.5}
    frame = (256 * draw.uniform(44, 56, 3)).to(torch.uint8)
    crops = {"output_size": (18, 35), "sampling_ratio": 0, "mean": [120.0, 110.0, 100.0], "std": [60.0]}
    turned_crops = plain_case("crop_boxes rotated", crop_boxes, [], [frame, draw.rotated_boxes(9)], **crops)
    return [
        plain_case("crop_boxes", crop_boxes, [], [frame, draw.boxes(9)], **crops),
        replace(turned_crops, operator=partial(turned_crops.operator, rotated=True)),
        Case(
            "letterbox",
            lambda frame: ops.letterbox(frame, (19, 33))[0],
            lambda frame: letterbox([frame.double()], (19, 33), [114], [0], [255])[0],
            [],
            [frame],
        ),
        plain_case("roi_align", roi_align, pyramid[:1], rois, **bins, sampling_ratio=2, aligned=False),
        plain_case("roi_align adaptive", roi_align, odd, rois, **bins, sampling_ratio=0, aligned=True),
        plain_case("roi_align_rotated adaptive", roi_align_rotated, odd, turned, **bins, sampling_ratio=0),
        Case(
            "multi_scale_roi_align",
            _on_pyramid(ops.multi_scale_roi_align),
            _on_pyramid(multi_scale_roi_align),
            pyramid,
            rois,
        ),
        plain_case("roi_pool", roi_pool, odd, rois, **bins),
        plain_case("ps_roi_align", ps_roi_align, sensitive, rois, **bins, sampling_ratio=2),
        plain_case("ps_roi_pool", ps_roi_pool, sensitive, rois, **bins),
    ]
