"""mmcv's RoIAlign, of upright and rotated boxes."""

import torch
from torch import Tensor

import boxwood.ops  # noqa: F401 (registers the operators)
from boxwood._integrations.boxes import in_degrees, with_whole_indices

_AVERAGE = 1


def _expect_average(function: str, pool_mode: int) -> None:
    if pool_mode != _AVERAGE:
        raise NotImplementedError(
            f"boxwood does not supply mmcv._ext.{function} with pool_mode='max'. It needs a compiled mmcv."
        )


def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    _expect_average("roi_align_forward", pool_mode)
    settings = (aligned_height, aligned_width), spatial_scale, sampling_ratio, bool(aligned)
    output.copy_(torch.ops.boxwood.roi_align(input, with_whole_indices(rois), *settings))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    _expect_average("roi_align_backward", pool_mode)
    table, settings = with_whole_indices(rois), (spatial_scale, sampling_ratio, bool(aligned))
    grad_input.copy_(torch.ops.boxwood.roi_align_backward(grad_output, table, grad_input.shape, False, *settings))


def _rotated(rois: Tensor, spatial_scale: float, aligned: bool, clockwise: bool) -> Tensor:
    """In the pixels of the features, for our operator, which is always aligned."""
    table = in_degrees(with_whole_indices(rois), clockwise)
    table[:, 1:5] *= spatial_scale
    if not aligned:
        table[:, 1:3] += 0.5
        table[:, 3:5].clamp_(min=1)
    return table


def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    table = _rotated(rois, spatial_scale, aligned, clockwise)
    output.copy_(torch.ops.boxwood.roi_align_rotated(input, table, (pooled_height, pooled_width), 1.0, sampling_ratio))


def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    table = _rotated(rois, spatial_scale, aligned, clockwise)
    backward = torch.ops.boxwood.roi_align_rotated_backward
    grad_input.copy_(backward(grad_output, table, grad_input.shape, False, 1.0, sampling_ratio))
