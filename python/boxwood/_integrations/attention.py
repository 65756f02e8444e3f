"""The deformable attention that other libraries write with `grid_sample`, in each of the forms that they give it."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import records_gradients, widened
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row

_SHAPES = [(3, 4), (2, 1)]


def attend(value: Tensor, shapes: Any, locations: Tensor, weights: Tensor, points: list[int] | None = None) -> Tensor:
    """With the dtype that `grid_sample` and a product would give. If `points` is None, all levels have as many."""
    dtype = torch.promote_types(value.dtype, weights.dtype)
    if torch.is_autocast_enabled(value.device.type):
        dtype = torch.promote_types(dtype, torch.float32)
    if points is None and weights.ndim == 4:
        points = [weights.shape[3] // len(shapes)] * len(shapes)
    if not records_gradients(value, locations, weights):
        return ops.ms_deform_attn(value.to(dtype), shapes, locations, weights, points)
    # Our operator saves its arguments for backward. The original saves copies, so a program may go on to change them.
    # Only the value of a single image does it save as it is.
    is_saved = value.shape[0] == 1 and value.is_contiguous() and records_gradients(value, locations)
    value = value.to(dtype, copy=not is_saved, memory_format=torch.contiguous_format)
    shapes = shapes.clone() if isinstance(shapes, Tensor) else shapes
    return ops.ms_deform_attn(value, shapes, _rounded_as_grid(locations), weights.clone(), points)


def _rounded_as_grid(locations: Tensor) -> Tensor:
    """A copy, rounded as on the way to `grid_sample`'s range of -1 to 1 and back.

    A new model samples at pixel centres, where that rounding decides which side's slope is the gradient.
    """
    return widened(locations - 0.5).add_(0.5)


def equal_points(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)


def _listed_points(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str,
) -> Tensor:
    if method != "default":
        raise Declined("its method is not bilinear sampling")
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list)


def _layer(
    self: object,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: Any,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    # The list is what the original reads, and it can be checked without waiting for a GPU.
    return attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def trial_call(generator: torch.Generator, points: tuple[int, ...] = (2, 3)) -> dict[str, Any]:
    """A signature says nothing of padding or alignment, so some samples lie beyond the edges."""
    return {
        "value": trial.uniform(generator, 2, 14, 2, 3),
        "value_spatial_shapes": _SHAPES,
        "sampling_locations": 1.4 * trial.uniform(generator, 2, 5, 2, *points, 2) - 0.2,
        "attention_weights": trial.uniform(generator, 2, 5, 2, *points),
    }


def _listed_trial(generator: torch.Generator) -> Iterator[Call]:
    yield trial_call(generator, (6,)) | {"num_points_list": [2, 4], "method": "default"}


def _layer_trial(generator: torch.Generator) -> Iterator[Call]:
    """With no `self`, since ours would ignore whatever a layer reads from that."""
    shapes = {"value_spatial_shapes": torch.tensor(_SHAPES), "value_spatial_shapes_list": _SHAPES}
    yield trial_call(generator) | shapes | {"self": None, "level_start_index": torch.tensor([0, 12]), "im2col_step": 64}


def row(
    where: str,
    ours: Function = equal_points,
    calls: Callable[[torch.Generator], Any] = lambda generator: [trial_call(generator)],
    bypasses: tuple[str, ...] = (),
) -> Row:
    bypasses = (*bypasses, "torch.nn.functional:grid_sample", "torch:grid_sampler")
    return Row(where, ours, calls, bypasses, works_with=("autocast", "gradients", "torch.compile"))


def rows_of_any_form(where: str) -> list[Row]:
    """transformers has three, which their parameters tell apart."""
    return [row(where), row(where, _listed_points, _listed_trial), row(where, _layer, _layer_trial)]
