"""mmcv's RoIAlign, of upright and rotated boxes, and its RoIPool."""

import torch
from torch import Tensor

import boxwood.ops  # noqa: F401 (registers the operators)
from boxwood._integrations.boxes import in_degrees, widened, with_whole_indices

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


def _bins(rois: Tensor, height: int, width: int, spatial_scale: float) -> Tensor:
    """Each bin as a box of whole pixels, since mmcv's RoIPool does not round a RoI's corners as ours does."""
    corners = widened(rois[:, 1:])
    starts, ends = corners[:, :2] * spatial_scale, (corners[:, 2:] + 1) * spatial_scale
    edges = []
    for axis, count in enumerate((width, height)):
        sizes, steps = (ends[:, axis] - starts[:, axis]) / count, torch.arange(count + 1, device=rois.device)
        # With one rounding, as by the GPU's fused multiply-add.
        edges.append((steps * sizes[:, None].double() + starts[:, axis, None]).to(corners.dtype))
    xs, ys = edges[0][:, None, :], edges[1][:, :, None]
    sides = xs[..., :-1].floor(), ys[:, :-1].floor(), xs[..., 1:].ceil() - 1, ys[:, 1:].ceil() - 1
    boxes = torch.stack(torch.broadcast_tensors(*sides), -1)
    has_pixels = (ends > starts).all(1)[:, None, None] & (boxes[..., 2:] >= boxes[..., :2]).all(-1)
    boxes = boxes.where(has_pixels[..., None], -2)  # Beyond the map, a bin is empty.
    images = rois[:, 0].trunc().to(boxes.dtype).repeat_interleave(height * width)
    return torch.cat([images[:, None], boxes.flatten(0, 2)], 1)


def _by_bin(pooled: Tensor) -> Tensor:
    return pooled.permute(0, 2, 3, 1).flatten(0, 2)[..., None, None]


def roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    bins = _bins(rois, pooled_height, pooled_width, spatial_scale)
    results = torch.ops.boxwood.roi_pool_with_argmax(input, bins, (1, 1), 1.0)
    for target, result in zip((output, argmax), results, strict=True):
        target.copy_(result.reshape(len(rois), pooled_height, pooled_width, input.shape[1]).permute(0, 3, 1, 2))


def roi_pool_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    bins, backward = _bins(rois, pooled_height, pooled_width, spatial_scale), torch.ops.boxwood.roi_pool_backward
    grad_input.copy_(backward(_by_bin(grad_output), bins, _by_bin(argmax), grad_input.shape, False, 1.0))
