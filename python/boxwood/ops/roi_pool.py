"""RoI max pooling."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _native, _shapes
from boxwood._decompositions import roi_pool as decompositions
from boxwood._errors import refusal
from boxwood._torch import fx, pairs, roi_modules, rois, tensors
from boxwood._torch.autograd import ByReplacement, ByRule, Derivatives
from boxwood._torch.operator import FixedShape
from boxwood._torch.roi_modules import Rois

_SCALE = {"spatial_scale": "float"}


def _allocate_with_argmax(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    output = rois.allocate_pooled(input, boxes, output_size)
    return output, torch.empty_like(output, dtype=torch.int32)


def _allocate_gradient(
    grad: Tensor, boxes: Tensor, argmax: Tensor, input_size: Sequence[int], channels_last: bool, scale: float
) -> Tensor:
    return rois.allocate_gradient(grad, boxes, input_size, channels_last)


def _fill(output: Tensor, input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float) -> None:
    _native.roi_pool(input, boxes, (spatial_scale,), output)


def _fill_with_argmax(
    results: tuple[Tensor, Tensor], input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float
) -> None:
    _native.roi_pool(input, boxes, (spatial_scale,), *results)


def _fill_gradient(
    result: Tensor,
    grad: Tensor,
    boxes: Tensor,
    argmax: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    scale: float,
) -> None:
    _native.roi_pool_backward(grad, boxes, argmax, (scale,), result)


def _shape_with_argmax(input: Sequence[int], boxes: Sequence[int], output_size: Sequence[int], *_: object) -> list[int]:
    shape = _native.roi_pool_shape(input, boxes, output_size)
    if input[2] * input[3] >= 2**31:
        raise refusal("input", "shape [N, C, H, W] with fewer than 2^31 pixels, to have an argmax", list(input))
    return shape


def _check_backward(
    grad: Sequence[int], boxes: Sequence[int], argmax: Sequence[int], input: Sequence[int], *_: object
) -> None:
    rois.check_grad_output(grad, lambda output_size: _shape_with_argmax(input, boxes, output_size))
    _shapes.expect_shape("argmax", argmax, grad)


def _pick(input: Tensor, boxes: Tensor, argmax: Tensor) -> Tensor:
    """The operator with its argmax fixed, which is linear."""
    images = boxes.detach()[:, 0].long().clamp(0, input.shape[0] - 1)[:, None, None, None]
    channels = torch.arange(input.shape[1], device=input.device)[:, None, None]
    return torch.where(argmax >= 0, input.flatten(2)[images, channels, argmax.clamp(min=0).long()], 0)


def _spread(input_size: Sequence[int], channels_last: bool, scale: float) -> Callable[..., Tensor]:
    """The transpose of `_pick`."""
    return lambda grad, boxes, argmax: _backward(grad, boxes, argmax, input_size, channels_last, scale)


def _forward_rule(
    results: tuple[Tensor, Tensor], input: Tensor, boxes: Tensor, _size: Sequence[int], scale: float
) -> Derivatives:
    spread = _spread(input.shape, tensors.is_channels_last(input), scale)
    return rois.linear([boxes, results[1]], same=lambda *args: (_pick(*args), None), transpose=spread)


def _backward_rule(
    _result: Tensor,
    _grad: Tensor,
    boxes: Tensor,
    argmax: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    scale: float,
) -> Derivatives:
    return rois.linear([boxes, argmax], same=_spread(input_size, channels_last, scale), transpose=_pick)


_with_argmax = FixedShape(
    name="roi_pool_with_argmax",
    tensors=rois.INPUTS,
    settings=rois.OUTPUT_SIZE | _SCALE,
    returns="(Tensor, Tensor)",
    allocate=_allocate_with_argmax,
    fill=_fill_with_argmax,
    check_shapes=_shape_with_argmax,
    decomposition=decompositions.roi_pool_with_argmax,
    derivative=ByRule(inputs=1, rule=_forward_rule),
).register()
_roi_pool = FixedShape(
    name="roi_pool",
    tensors=rois.INPUTS,
    settings=rois.OUTPUT_SIZE | _SCALE,
    allocate=rois.allocate_pooled,
    fill=_fill,
    check_shapes=lambda input, boxes, output_size, _scale: _native.roi_pool_shape(input, boxes, output_size),
    decomposition=decompositions.roi_pool,
    # Only backward needs the argmax, which takes time to find.
    derivative=ByReplacement(inputs=1, replacement=lambda *args: _with_argmax(*args)[0]),
).register()
_backward = FixedShape(
    name="roi_pool_backward",
    tensors={"grad_output": "Tensor", "boxes": "Tensor", "argmax": "Tensor"},
    settings=rois.INPUT_LAYOUT | _SCALE,
    allocate=_allocate_gradient,
    fill=_fill_gradient,
    check_shapes=_check_backward,
    derivative=ByRule(inputs=1, rule=_backward_rule),
).register()


def roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: pairs.Pair, spatial_scale: float = 1.0
) -> Tensor:
    """Cuts each box into bins of whole pixels, and gives each bin its maximum.

    Arguments and shapes are as for `roi_align`. NaN is skipped, an empty bin is 0, and the gradient goes to the first
    maximum.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(input, boxes):
            return fx.record(roi_pool, locals())
        spatial_scale = _arguments.real("spatial_scale", spatial_scale)
    size = pairs.read("output_size", output_size)
    return _roi_pool(input, rois.table(boxes, input), size, spatial_scale)


class RoIPool(roi_modules.Module):
    """`roi_pool` with fixed settings."""

    def forward(self, input: Tensor, rois: Rois) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)
