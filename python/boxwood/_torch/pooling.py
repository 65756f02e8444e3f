"""What the operators that pool RoIs share in torch: their fake results and their derivatives."""

from collections.abc import Callable, Sequence
from typing import Generic

from torch import Tensor

from boxwood import _shapes
from boxwood._errors import refusal
from boxwood._torch import tensors
from boxwood._torch.autograd import ByRule, Derivatives
from boxwood._torch.operator import FixedShape, Params


def fake_output(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: object, numbers: int = 4
) -> Tensor:
    tensors.expect_features("input", input)
    return tensors.like(input, _shapes.pooled(input.shape, boxes.shape, output_size, "input", numbers))


def fake_position_sensitive(input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: object) -> Tensor:
    tensors.expect_features("input", input)
    return tensors.like(input, _shapes.position_sensitive(input.shape, boxes.shape, output_size))


def fake_gradient(
    grad_output: Tensor, boxes: Tensor, input_size: Sequence[int], channels_last: bool, *_settings: object
) -> Tensor:
    tensors.expect_features("grad_output", grad_output)
    _shapes.expect_axes("input_size", input_size, "[N, C, H, W]")
    if any(side < 0 for side in input_size):
        raise refusal("input_size", "sizes of 0 or more", list(input_size))
    return tensors.empty(input_size, grad_output.dtype, grad_output.device, channels_last)


def linear(saved: Sequence[Tensor], same: Callable[..., object], transpose: Callable[..., Tensor]) -> Derivatives:
    """The derivatives of `same(tensor, *saved)`, which is linear in `tensor`."""
    return Derivatives(
        saved=saved,
        backward=lambda grads, _wanted, *saved: [transpose(grads[0], *saved)],
        tangent=lambda tangents, *saved: same(tangents[0], *saved),
    )


class Linear(Generic[Params]):
    """Registers a RoI operator that is linear in its features, and its transpose, `<name>_backward`.

    Each is its own tangent and the other's backward, so derivatives of every order come from the two kernels.
    """

    def __init__(self, *, name: str, fake: Callable[..., Tensor], decomposition: Callable[Params, Tensor]) -> None:
        forward: FixedShape[..., Tensor] = FixedShape(
            name=name, fake=fake, decomposition=decomposition, derivative=ByRule(inputs=1, rule=self._forward_rule)
        )
        backward: FixedShape[..., Tensor] = FixedShape(
            name=f"{name}_backward", fake=fake_gradient, derivative=ByRule(inputs=1, rule=self._backward_rule)
        )
        self._forward, self._backward = forward.register(), backward.register()
        self.forward: Callable[Params, Tensor] = self._forward

    def _forward_rule(
        self, _output: Tensor, input: Tensor, boxes: Tensor, output_size: Sequence[int], *settings: object
    ) -> Derivatives:
        input_size, channels_last = input.shape, tensors.is_channels_last(input)
        return linear(
            [boxes],
            same=lambda tangent, boxes: self._forward(tangent, boxes, output_size, *settings),
            transpose=lambda grad, boxes: self._backward(grad, boxes, input_size, channels_last, *settings),
        )

    def _backward_rule(
        self,
        _grad_input: Tensor,
        grad_output: Tensor,
        boxes: Tensor,
        input_size: Sequence[int],
        channels_last: bool,
        *settings: object,
    ) -> Derivatives:
        output_size = grad_output.shape[2:]
        return linear(
            [boxes],
            same=lambda tangent, boxes: self._backward(tangent, boxes, input_size, channels_last, *settings),
            transpose=lambda grad, boxes: self._forward(grad, boxes, output_size, *settings),
        )
