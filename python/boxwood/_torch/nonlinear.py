"""Registers operators that are not linear.

The first derivative in reverse mode is a kernel. Tangents and higher derivatives come from the operator's
decomposition, which is slower and takes more memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from boxwood import _native
from boxwood._errors import refusal
from boxwood._torch import operator as _registry
from boxwood._torch import tensors as _tensors
from boxwood._torch.autograd import Derivatives, in_forward_mode

Tensors = Sequence[Tensor | None]


def _pullback(function: Callable[..., Any], inputs: Tensors) -> tuple[Any, Callable[[Any], list[Tensor | None]]]:
    """`torch.func.vjp` for inputs of which some are None, or integers."""
    given = {nth: tensor for nth, tensor in enumerate(inputs) if tensor is not None and tensor.is_floating_point()}
    result, pull, *_ = torch.func.vjp(lambda given: function(*map(given.get, range(len(inputs)), inputs)), given)
    return result, lambda grads: list(map(pull(grads)[0].get, range(len(inputs))))


def define(
    decomposition: Callable[..., Tensor], arguments: str, allocate: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Registers an operator that is named like its decomposition, and whose `arguments` are tensors and then settings.

    `<name>_backward(grad_output, *tensors, *settings, wanted)` lists the gradients whose entry in `wanted` is true.
    The native functions of the same names take the tensors, the settings and what they fill.
    """
    name, inputs = decomposition.__name__, arguments.count("Tensor")

    def allocate_gradients(_grad_output: Tensor, *args: Any) -> list[Tensor]:
        chosen = list(compress(args, args[-1]))
        if len(args[-1]) != inputs or not all(tensor is not None and tensor.is_floating_point() for tensor in chosen):
            raise refusal("wanted", f"{inputs} flags, true only for float tensors that are given", args[-1])
        return [_tensors.gradient_of(tensor) for tensor in chosen]

    def fill_gradients(gradients: list[Tensor], grad_output: Tensor, *args: Any) -> None:
        getattr(_native, f"{name}_backward")(grad_output, args[:inputs], args[inputs:-1], _spread(gradients, args[-1]))

    forward = _registry.define_filling(
        f"{name}({arguments}) -> Tensor",
        allocate,
        lambda output, *args: getattr(_native, name)(args[:inputs], args[inputs:], output),
        decomposition,
    )
    backward = _registry.define_filling(
        f"{name}_backward(Tensor grad_output, {arguments}, bool[{inputs}] wanted) -> Tensor[]",
        allocate_gradients,
        fill_gradients,
    )
    _differentiate(forward, backward, inputs, decomposition)
    return forward


def _spread(gradients: Tensors, wanted: Sequence[bool]) -> Tensors:
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]


def _differentiate(
    forward: _registry.Operator, backward: _registry.Operator, inputs: int, decomposition: Callable[..., Tensor]
) -> None:
    def decomposed_backward(settings: Sequence[Any], wanted: Sequence[bool], grad: Any, *tensors: Any) -> Tensors:
        gradients = _pullback(lambda *tensors: decomposition(*tensors, *settings), tensors)[1](grad)
        return list(compress(gradients, wanted))

    def forward_rule(_result: Tensor, *args: Any) -> Derivatives:
        settings = args[inputs:]

        def gradients(grads: Tensors, wanted: Sequence[bool], *tensors: Tensor | None) -> Tensors:
            if in_forward_mode():
                return _spread(decomposed_backward(settings, wanted, grads[0], *tensors), wanted)
            return _spread(backward(grads[0], *tensors, *settings, wanted), wanted)

        return Derivatives(args[:inputs], gradients, None)

    def backward_rule(_result: Tensors, *args: Any) -> Derivatives:
        function = partial(decomposed_backward, args[inputs + 1 : -1], args[-1])
        return Derivatives(
            args[: inputs + 1], lambda grads, _, *tensors: _pullback(function, tensors)[1](list(grads)), None
        )

    _registry.differentiate(forward, inputs, forward_rule, has_tangent=False)
    _registry.differentiate(backward, inputs + 1, backward_rule)
