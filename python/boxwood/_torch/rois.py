"""What the RoI operators share: their boxes, results, derivatives and modules."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from boxwood import _arguments, _native, _shapes
from boxwood._errors import refusal
from boxwood._torch import operator as _registry
from boxwood._torch import tensors as _tensors
from boxwood._torch.autograd import Derivatives
from boxwood._torch.pairs import Pair


def table(boxes: Tensor | list[Tensor], features: Tensor, name: str = "input", numbers: int = 4) -> Tensor:
    """A `[K, 1 + numbers]` table, from one or from a list with an `[L, numbers]` for each image of `features`."""
    if not torch.jit.is_scripting():
        _check(boxes, features, name, numbers)
    if isinstance(boxes, Tensor):
        return boxes
    # At least float32, which holds every image index that half types would round.
    dtype = torch.float32
    for entry in boxes:
        if entry.dtype == torch.float64:
            dtype = torch.float64
    rows = [
        torch.constant_pad_nd(entry if entry.dtype == dtype else entry.to(dtype), [1, 0], float(image))
        for image, entry in enumerate(boxes)
    ]
    if len(rows) == 0:
        return torch.empty([0, 1 + numbers], dtype=dtype, device=features.device)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def _check(boxes: object, features: Tensor, name: str, numbers: int) -> None:
    _tensors.expect(name, features)
    if isinstance(boxes, Tensor):
        return
    if not isinstance(boxes, (list, tuple)):
        raise refusal("boxes", "a tensor or a list of tensors", type(boxes).__name__)
    for image, entry in enumerate(boxes):
        _tensors.expect_real(f"boxes[{image}]", entry)
        if entry.device != features.device:
            raise refusal(f"boxes[{image}]", f"a tensor on {features.device}, like {name}", entry.device)
    _shapes.check_box_list([entry.shape for entry in boxes], features.shape, name, numbers)


def allocate_pooled(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: Any, numbers: int = 4
) -> Tensor:
    _tensors.expect_features("input", input)
    return _tensors.like(input, _shapes.pooled(input.shape, boxes.shape, output_size, "input", numbers))


def allocate_position_sensitive(input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: Any) -> Tensor:
    _tensors.expect_features("input", input)
    return _tensors.like(input, _shapes.position_sensitive(input.shape, boxes.shape, output_size))


def allocate_gradient(
    grad_output: Tensor, _boxes: Tensor, input_size: Sequence[int], channels_last: bool, *_settings: Any
) -> Tensor:
    _tensors.expect_features("grad_output", grad_output)
    _shapes.expect_axes("input_size", input_size, "[N, C, H, W]")
    return _tensors.empty(input_size, grad_output.dtype, grad_output.device, channels_last)


def linear(saved: Sequence[Tensor], same: Callable[..., Any], transpose: Callable[..., Tensor]) -> Derivatives:
    """The derivatives of `same(tensor, *saved)`, which is linear in `tensor`."""
    return Derivatives(
        saved,
        lambda grads, _wanted, *saved: [transpose(grads[0], *saved)],
        lambda tangents, *saved: same(tangents[0], *saved),
    )


def define_linear(
    decomposition: Callable[..., Tensor], settings: str, allocate: Callable[..., Tensor] = allocate_pooled
) -> Callable[..., Tensor]:
    """Registers a RoI operator that is linear in its features, and its transpose, `<name>_backward`.

    The name is the decomposition's. Each is its own tangent and the other's backward, so derivatives of every order
    come from the two kernels. `settings` is the end of both schemas, which the native functions take as a tuple.
    """
    name = decomposition.__name__
    backward_name = f"{name}_backward"
    forward = _registry.define_filling(
        f"{name}(Tensor input, Tensor boxes, SymInt[2] output_size, {settings}) -> Tensor",
        allocate,
        lambda output, input, boxes, _output_size, *settings: getattr(_native, name)(input, boxes, settings, output),
        decomposition,
    )
    backward = _registry.define_filling(
        f"{backward_name}(Tensor grad_output, Tensor boxes, SymInt[4] input_size, bool channels_last, {settings})"
        " -> Tensor",
        allocate_gradient,
        lambda result, grad, boxes, _size, _channels_last, *settings: getattr(_native, backward_name)(
            grad, boxes, settings, result
        ),
    )

    def pair(output_size: Any, input_size: Any, channels_last: bool, settings: Any) -> list[Callable[..., Tensor]]:
        return [
            lambda input, boxes: forward(input, boxes, output_size, *settings),
            lambda grad_output, boxes: backward(grad_output, boxes, input_size, channels_last, *settings),
        ]

    def forward_rule(_result: Tensor, input: Tensor, boxes: Tensor, output_size: Any, *settings: Any) -> Derivatives:
        return linear([boxes], *pair(output_size, input.shape, _tensors.is_channels_last(input), settings))

    def backward_rule(
        _result: Tensor, grad_output: Tensor, boxes: Tensor, input_size: Any, channels_last: bool, *settings: Any
    ) -> Derivatives:
        return linear([boxes], *reversed(pair(grad_output.shape[2:], input_size, channels_last, settings)))

    _registry.differentiate(forward, 1, forward_rule)
    _registry.differentiate(backward, 1, backward_rule)
    return forward


class Module(nn.Module):
    """A RoI operator with fixed settings."""

    def __init__(self, output_size: Pair, spatial_scale: float) -> None:
        super().__init__()
        size = _arguments.pair("output_size", output_size)
        self.output_size = output_size if type(output_size) is int else size
        self.spatial_scale = _arguments.real("spatial_scale", spatial_scale)

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class SamplingModule(Module):
    """One whose bins are means of samples."""

    def __init__(self, output_size: Pair, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _arguments.whole("sampling_ratio", sampling_ratio)
