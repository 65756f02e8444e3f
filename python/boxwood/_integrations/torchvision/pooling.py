"""What torchvision writes in Python around its `roi_align`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import poolers

from boxwood import ops
from boxwood._integrations.boxes import widened
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, ForExport, Row
from boxwood._integrations.torchvision.export import are_dynamic

_FAR_OUTSIDE = -30_000


def _is_standard(mapper: Any, scales: list[float]) -> bool:
    """torchvision numbers levels by their place in the list, and our operator by their scales. A gap parts the two."""
    if type(mapper) is not poolers.LevelMapper or mapper.eps != 1e-6:
        return False
    return list(scales) == [2.0**-level for level in range(mapper.k_min, mapper.k_max + 1)]


def _with_a_level(boxes: Tensor) -> Tensor:
    """A box whose area is negative or NaN is on none of torchvision's levels, and gets zeros, as one outside does."""
    sides = widened(boxes[:, 2:]) - widened(boxes[:, :2])
    return torch.where(sides[:, :1] * sides[:, 1:] >= 0, boxes, _FAR_OUTSIDE)


def _pyramid(
    x_filtered: list[Tensor], boxes: list[Tensor], output_size: list[int], sampling_ratio: int, scales: Any, mapper: Any
) -> Tensor:
    if not _is_standard(mapper, scales):
        raise Declined("its pyramid has a gap, or its own choice of levels")
    if len(scales) > 1:
        boxes = list(_with_a_level(torch.cat(boxes)).split([table.shape[0] for table in boxes]))
    settings = scales, sampling_ratio, False, mapper.s0, mapper.lvl0
    return ops.multi_scale_roi_align(x_filtered, boxes, output_size, *settings).contiguous()


def _level_by_level(
    x_filtered: list[Tensor], boxes: list[Tensor], output_size: list[int], sampling_ratio: int, scales: Any, mapper: Any
) -> Tensor:
    """torchvision takes the `len` of the boxes, which fixes their number."""
    rois = torch.cat([torch.constant_pad_nd(table, [1, 0], float(image)) for image, table in enumerate(boxes)])
    levels, finest = mapper(boxes), x_filtered[0]
    pooled = finest.new_zeros(rois.shape[0], finest.shape[1], *output_size)
    for level, (maps, scale) in enumerate(zip(x_filtered, scales, strict=True)):
        rows = (levels == level).nonzero()[:, 0]
        pooled[rows] = poolers.roi_align(maps, rois[rows], output_size, scale, sampling_ratio).to(pooled.dtype)
    return pooled


def _needs_levels(x_filtered: list[Tensor], boxes: list[Tensor], *_rest: object) -> bool:
    return len(x_filtered) > 1 and are_dynamic(*[table.shape[0] for table in boxes])


def _pyramid_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {
        "x_filtered": [trial.uniform(generator, 2, 2, side, side) for side in (12, 6, 3)],
        "boxes": list(trial.boxes(generator, 12).split([5, 7])),
        "output_size": (2, 3),
        "sampling_ratio": 2,
        "scales": [1 / 2, 1 / 4, 1 / 8],
        "mapper": poolers.LevelMapper(1, 3, 7, 2),
    }


def _roi_align(
    input: Tensor, boxes: Any, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Tensor:
    return ops.roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned).contiguous()


def _leaves_the_dispatcher(input: object, *_rest: object) -> bool:
    """To be repeatable on a GPU, torchvision compiles a Python version. Our kernels already are."""
    return isinstance(input, Tensor) and input.is_cuda and torch.are_deterministic_algorithms_enabled()


def _roi_align_trial(generator: torch.Generator) -> Iterator[Call]:
    maps, boxes = trial.uniform(generator, 1, 2, 12, 12), [trial.boxes(generator, 3)]
    for aligned in (False, True):
        yield {"input": maps, "boxes": boxes, "output_size": (2, 3), "spatial_scale": 0.5, "aligned": aligned}


ROWS = [
    Row(
        "torchvision.ops.poolers:_multiscale_roi_align",
        _pyramid,
        _pyramid_trial,
        bypasses=(
            *("roi_align", "box_area", "_convert_to_roi_format", "LevelMapper.__call__"),
            *("torchvision.ops.roi_align:check_roi_boxes_shape", "torchvision.ops.boxes:_upcast"),
            "torchvision::roi_align",
        ),
        works_with=("autocast", "gradients", "torch.compile"),
        for_export=ForExport(_level_by_level, _needs_levels),
    ),
    Row(
        "torchvision.ops.roi_align:roi_align",
        _roi_align,
        _roi_align_trial,
        bypasses=("check_roi_boxes_shape", "convert_boxes_to_roi_format", "_roi_align"),
        works_with=("autocast", "gradients", "torch.compile"),
        applies=_leaves_the_dispatcher,
    ),
]
