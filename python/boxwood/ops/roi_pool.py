"""RoI max pooling."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from boxwood import _arguments
from boxwood._decompositions import roi_pool as decompositions
from boxwood._torch import fx, pairs, pooling, roi_modules, rois, tensors
from boxwood._torch.autograd import ByReplacement, ByRule, Derivatives
from boxwood._torch.operator import FixedShape
from boxwood._torch.roi_modules import Rois


def _fake(input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float) -> Tensor:
    return pooling.fake_output(input, boxes, output_size)


def _fake_with_argmax(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: float
) -> tuple[Tensor, Tensor]:
    output = pooling.fake_output(input, boxes, output_size)
    return output, torch.empty_like(output, dtype=torch.int32)


def _fake_gradient(
    grad: Tensor, boxes: Tensor, argmax: Tensor, input_size: Sequence[int], channels_last: bool, scale: float
) -> Tensor:
    return pooling.fake_gradient(grad, boxes, input_size, channels_last)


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
    return pooling.linear([boxes, results[1]], same=lambda *args: (_pick(*args), None), transpose=spread)


def _backward_rule(
    _result: Tensor,
    _grad: Tensor,
    boxes: Tensor,
    argmax: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    scale: float,
) -> Derivatives:
    return pooling.linear([boxes, argmax], same=_spread(input_size, channels_last, scale), transpose=_pick)


_with_argmax = FixedShape(
    name="roi_pool_with_argmax",
    fake=_fake_with_argmax,
    decomposition=decompositions.roi_pool_with_argmax,
    derivative=ByRule(inputs=1, rule=_forward_rule),
).register()
_roi_pool = FixedShape(
    name="roi_pool",
    fake=_fake,
    decomposition=decompositions.roi_pool,
    # Only backward needs the argmax, which takes time to find.
    derivative=ByReplacement(inputs=1, replacement=lambda *args: _with_argmax(*args)[0]),
).register()
_backward = FixedShape(
    name="roi_pool_backward",
    fake=_fake_gradient,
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
