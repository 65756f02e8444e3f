"""RoI max pooling."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwood import _arguments, _native
from boxwood._decompositions import roi_pool as decompositions
from boxwood._torch import fx as _fx
from boxwood._torch import operator as _registry
from boxwood._torch import pairs as _pairs
from boxwood._torch import rois as _rois
from boxwood._torch import tensors as _tensors
from boxwood._torch.autograd import Derivatives

_ARGUMENTS = "Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale"


def _allocate_with_argmax(*args: Any) -> tuple[Tensor, Tensor]:
    output = _rois.allocate_pooled(*args)
    return output, torch.empty_like(output, dtype=torch.int32)


_roi_pool: Callable[..., Tensor] = _registry.define_filling(
    f"roi_pool({_ARGUMENTS}) -> Tensor",
    _rois.allocate_pooled,
    lambda output, input, boxes, _size, scale: _native.roi_pool(input, boxes, (scale,), output),
    decompositions.roi_pool,
)
_with_argmax = _registry.define_filling(
    f"roi_pool_with_argmax({_ARGUMENTS}) -> (Tensor, Tensor)",
    _allocate_with_argmax,
    lambda results, input, boxes, _size, scale: _native.roi_pool(input, boxes, (scale,), *results),
    decompositions.roi_pool_with_argmax,
)
_backward = _registry.define_filling(
    "roi_pool_backward(Tensor grad_output, Tensor boxes, Tensor argmax, SymInt[4] input_size, bool channels_last, "
    "float spatial_scale) -> Tensor",
    lambda grad, boxes, _argmax, *rest: _rois.allocate_gradient(grad, boxes, *rest),
    lambda result, grad, boxes, argmax, *rest: _native.roi_pool_backward(grad, boxes, argmax, rest[-1:], result),
)


def _pick(input: Tensor, boxes: Tensor, argmax: Tensor) -> Tensor:
    """The operator with its argmax fixed, which is linear."""
    images = boxes.detach()[:, 0].long().clamp(0, input.shape[0] - 1)[:, None, None, None]
    channels = torch.arange(input.shape[1], device=input.device)[:, None, None]
    return torch.where(argmax >= 0, input.flatten(2)[images, channels, argmax.clamp(min=0).long()], 0)


def _spread(input_size: Sequence[int], channels_last: bool, scale: float) -> Callable[..., Tensor]:
    """The transpose of `_pick`."""
    return lambda grad, boxes, argmax: _backward(grad, boxes, argmax, input_size, channels_last, scale)


def _forward_rule(
    results: tuple[Tensor, Tensor], input: Tensor, boxes: Tensor, _size: Any, scale: float
) -> Derivatives:
    spread = _spread(input.shape, _tensors.is_channels_last(input), scale)
    return _rois.linear([boxes, results[1]], lambda *args: (_pick(*args), None), spread)


def _backward_rule(_result: Tensor, _grad: Tensor, boxes: Tensor, argmax: Tensor, *rest: Any) -> Derivatives:
    return _rois.linear([boxes, argmax], _spread(*rest), _pick)


_registry.differentiate_as(_roi_pool, 1, lambda *args: _with_argmax(*args)[0])
_registry.differentiate(_with_argmax, 1, _forward_rule)
_registry.differentiate(_backward, 1, _backward_rule)


def roi_pool(
    input: Tensor, boxes: Tensor | list[Tensor], output_size: _pairs.Pair, spatial_scale: float = 1.0
) -> Tensor:
    """Cuts each box into bins of whole pixels, and gives each bin its maximum.

    Arguments and shapes are as for `roi_align`. NaN is skipped, an empty bin is 0, and the gradient goes to the first
    maximum.
    """
    if not torch.jit.is_scripting():
        if _fx.is_traced(input, boxes):
            return _fx.record(roi_pool, locals())  # type: ignore[no-any-return]
        spatial_scale = _arguments.real("spatial_scale", spatial_scale)
    size = _pairs.read("output_size", output_size)
    return _roi_pool(input, _rois.table(boxes, input), size, spatial_scale)


class RoIPool(_rois.Module):
    """`roi_pool` with fixed settings."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)
