"""The Python functions of mmcv and Grounding DINO that are replaced."""

from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood._integrations import attention
from boxwood._integrations.mmcv import WITH_FALLBACK, convolution, overlap, suppression
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Row


def _nms_trial(generator: torch.Generator) -> Iterator[Call]:
    call = {"boxes": trial.boxes(generator, 30), "scores": trial.uniform(generator, 30), "idxs": torch.arange(30) % 3}
    for settings in ({}, {"offset": 1, "score_threshold": 0.3, "max_num": 9}):
        yield call | {"nms_cfg": {"iou_threshold": 0.4, **settings}}


def _has_uneven_batch(_ctx: object, input: Tensor, *rest: int) -> bool:
    batch, step = input.shape[0], rest[-1]
    return batch > step and batch % step != 0


ROWS = [
    *(attention.row(f"{module}:multi_scale_deformable_attn_pytorch") for module in WITH_FALLBACK),
    Row(
        "mmcv.ops.nms:batched_nms",
        suppression.batched_nms,
        _nms_trial,
        bypasses=("nms", "NMSop.apply", "NMSop.forward"),
        takes_original=True,
        completes_extension=True,
    ),
    Row(
        "mmcv.ops.deform_conv:DeformConv2dFunction.forward",
        convolution.forward_of_any_batch,
        None,
        applies=_has_uneven_batch,
        takes_original=True,
        completes_extension=True,
    ),
    # The original needs a kernel that we lack, so there is nothing to compare with.
    Row(
        "mmcv.ops.diff_iou_rotated:diff_iou_rotated_2d",
        overlap.diff_iou_rotated_2d,
        None,
        bypasses=(
            *("box2corners", "oriented_box_intersection_2d", "box_intersection", "box_in_box", "box1_in_box2"),
            *("build_vertices", "sort_indices", "SortVertices.apply", "SortVertices.forward", "calculate_area"),
        ),
        completes_extension=True,
    ),
]
