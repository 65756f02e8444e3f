"""Derivatives of operators that are not linear.

The first derivative in reverse mode is a kernel. Tangents and higher derivatives come from the operator's
decomposition, which is slower and takes more memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from boxwood.ops import _registry
from boxwood.ops._autograd import Derivatives

Tensors = Sequence[Tensor | None]


def _pullback(function: Callable[..., Any], inputs: Tensors) -> tuple[Any, Callable[[Any], list[Tensor | None]]]:
    """`torch.func.vjp` for inputs of which some are None."""
    given = {nth: tensor for nth, tensor in enumerate(inputs) if tensor is not None}
    result, pull, *_ = torch.func.vjp(lambda given: function(*map(given.get, range(len(inputs)))), given)
    return result, lambda grads: list(map(pull(grads)[0].get, range(len(inputs))))


def _tangent(function: Callable[..., Any], inputs: Tensors, tangents: Tensors) -> Any:
    """Forward mode cannot be nested, but the pullback is linear, and its own pullback is the tangent."""
    result, pull = _pullback(function, inputs)
    _, push, *_ = torch.func.vjp(lambda grads: [grad for grad in pull(grads) if grad is not None], result)
    return push([tangent for tangent in tangents if tangent is not None])[0]


def differentiate(
    forward: _registry.Operator, backward: _registry.Operator, inputs: int, decomposition: Callable[..., Tensor]
) -> None:
    """Registers the derivatives of `forward(*tensors, *settings)`, which is differentiable in `inputs` tensors.

    `backward(grad_output, *tensors, *settings, wanted)` lists the gradients whose entry in `wanted` is true.
    """

    def forward_rule(_result: Tensor, *args: Any) -> Derivatives:
        settings = args[inputs:]

        def gradients(grads: Tensors, wanted: Sequence[bool], *tensors: Tensor | None) -> Tensors:
            computed = iter(backward(grads[0], *tensors, *settings, wanted))
            return [next(computed) if is_wanted else None for is_wanted in wanted]

        def tangent(tangents: Tensors, *tensors: Tensor | None) -> Any:
            return _tangent(lambda *tensors: decomposition(*tensors, *settings), tensors, tangents)

        return Derivatives(args[:inputs], gradients, tangent)

    def backward_rule(_result: Tensors, *args: Any) -> Derivatives:
        *settings, wanted = args[inputs + 1 :]

        def decomposed(grad_output: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
            gradients = _pullback(lambda *tensors: decomposition(*tensors, *settings), tensors)[1](grad_output)
            return [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]

        return Derivatives(
            args[: inputs + 1],
            lambda grads, _wanted, *tensors: _pullback(decomposed, tensors)[1](list(grads)),
            lambda tangents, *tensors: _tangent(decomposed, tensors, tangents),
        )

    _registry.differentiate(forward, inputs, forward_rule)
    _registry.differentiate(backward, inputs + 1, backward_rule)
