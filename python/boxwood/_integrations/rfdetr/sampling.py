"""rfdetr's deformable attention, whose values have their pixels last."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from boxwood._integrations import attention
from boxwood._integrations.replacing.row import Call, Declined
from boxwood._integrations.rfdetr import MODULE


def _attend(
    value: Tensor,
    value_spatial_shapes: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    value_spatial_shapes_hw: Any,
    grid_sample: object,
) -> Tensor:
    if grid_sample is not vars(sys.modules[MODULE])["_bilinear_grid_sample"]:
        raise Declined("it has its own grid_sample")
    shapes = value_spatial_shapes if value_spatial_shapes_hw is None else value_spatial_shapes_hw
    # The weights of all levels lie on one axis, whether or not the locations do.
    locations = sampling_locations.flatten(3, -2)
    return attention.attend(value.permute(0, 3, 1, 2), shapes, locations, attention_weights.flatten(3))


def _trial(generator: torch.Generator) -> Iterator[Call]:
    for points in [(2, 3), (6,)]:
        call = attention.trial_call(generator, points)
        value, weights = call["value"].permute(0, 2, 3, 1).contiguous(), call["attention_weights"].flatten(3)
        yield call | {"value": value, "attention_weights": weights}


ROW = attention.row(f"{MODULE}:ms_deform_attn_core_pytorch", _attend, _trial, bypasses=("_bilinear_grid_sample",))
