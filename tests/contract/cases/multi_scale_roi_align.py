from math import inf, log2, nan

import torch
from torchvision.ops import box_area, poolers

from boxwood import ops
from tests.contract.case import ModuleExample
from tests.contract.cases import roi_align
from tests.contract.roi_family import like_roi_align
from tests.references.multi_scale_roi_align import multi_scale_roi_align


def peer(features, boxes, output_size, spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level):
    """torchvision's levels and its `roi_align`. Its module takes neither scales nor `aligned`."""
    rois = boxes if isinstance(boxes, torch.Tensor) else poolers._convert_to_roi_format(boxes)
    finest, coarsest = (round(-log2(spatial_scales[end])) for end in (0, -1))
    mapper = poolers.LevelMapper(finest, coarsest, canonical_scale, canonical_level)
    # A box that is inverted on one side has a negative area, for which torchvision has no level.
    levels = mapper([rois[:, 1:].where(box_area(rois[:, 1:])[:, None] > 0, 0)])
    crops = [
        roi_align.peer(input, rois[levels == level], output_size, scale, sampling_ratio, aligned)
        for level, (input, scale) in enumerate(zip(features, spatial_scales, strict=True))
    ]
    return torch.cat(crops)[levels.argsort(stable=True).argsort()]


def on_three_levels(arguments):
    """Boxes leave the finest map at a side of 3 pixels, or 12 on a large one, and the next at twice that."""
    batch, channels, height, width = arguments["input"].shape
    finest = round(-log2(arguments["spatial_scale"]))
    coarser = [torch.randn(batch, channels, height // step + 1, width // step + 1) for step in (2, 4)]
    return arguments | {
        "features": [arguments["input"], *coarser],
        "spatial_scales": [0.5 ** (finest + level) for level in range(3)],
        "canonical_scale": (12 if height > 50 else 3) * 2**finest,
        "canonical_level": finest + 1,
    }


def pyramid_inputs(step):
    maps = {name: torch.randn(2, 3, 64 // stride, 80 // stride) for name, stride in (("a", 4), ("b", 8), ("c", 16))}
    boxes = [roi_align.upright_boxes(count, 60) for count in (5 + step, 7 + 3 * step)]
    return maps, boxes, [(64, 80), (60, 70)]


def two_levels(input, boxes, output_size, **options):
    return ops.multi_scale_roi_align([input, input[..., ::2, ::2]], boxes, output_size, [1.0, 0.5], **options)


MAP = torch.zeros(2, 3, 8, 9)
EMPTY = roi_align.CASE.empty

CASE = like_roi_align(
    multi_scale_roi_align,
    peer,
    on_three_levels,
    empty=EMPTY | {"zero batch": ({"features": [MAP[:0]] * 3, "boxes": torch.zeros(0, 5)}, EMPTY["zero batch"][1])},
    bad={
        "features": [
            [],
            *([bad, MAP, MAP] for bad in roi_align.CASE.bad["input"]),
            *([MAP, MAP, bad] for bad in [*roi_align.CASE.bad["input"], MAP[:1], MAP[:, :2]]),
        ],
        "spatial_scales": [
            [],
            [0.5, 0.25],
            [1.0, 0.5, 0.25, 0.125],
            0.5,
            *([0.5, 0.25, bad] for bad in (0.0, -1.0, nan, inf)),
        ],
        "canonical_scale": [0, -224],
    },
    features="features",
    differentiable=("features",),
    module=ModuleExample(lambda: ops.MultiScaleRoIAlign(["a", "b"], 3, 2, canonical_scale=32), pyramid_inputs),
    upright_forms={"multi_scale_roi_align": two_levels},
    samples_each_axis=True,
)
