"""Derivatives of operators that are not linear.

The first derivative in reverse mode is a kernel. Tangents and higher derivatives come from the operator's
decomposition, which is slower and takes more memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from boxwood.ops import _registry
from boxwood.ops._autograd import Derivatives, in_forward_mode

Tensors = Sequence[Tensor | None]


def _pullback(function: Callable[..., Any], inputs: Tensors) -> tuple[Any, Callable[[Any], list[Tensor | None]]]:
    """`torch.func.vjp` for inputs of which some are None."""
    given = {nth: tensor for nth, tensor in enumerate(inputs) if tensor is not None}
    result, pull, *_ = torch.func.vjp(lambda given: function(*map(given.get, range(len(inputs)))), given)
    return result, lambda grads: list(map(pull(grads)[0].get, range(len(inputs))))


def differentiate(forward: Any, backward: _registry.Operator, inputs: int) -> None:
    """Registers the derivatives of `forward(*tensors, *settings)`, which is differentiable in `inputs` tensors.

    `backward(grad_output, *tensors, *settings, wanted)` lists the gradients whose entry in `wanted` is true.
    """
    decomposition = _registry.DECOMPOSITIONS[forward.default]

    def decomposed_backward(settings: Sequence[Any], wanted: Sequence[bool], grad: Any, *tensors: Any) -> Tensors:
        gradients = _pullback(lambda *tensors: decomposition(*tensors, *settings), tensors)[1](grad)
        return list(compress(gradients, wanted))

    def forward_rule(_result: Tensor, *args: Any) -> Derivatives:
        settings = args[inputs:]

        def gradients(grads: Tensors, wanted: Sequence[bool], *tensors: Tensor | None) -> Tensors:
            if in_forward_mode():
                computed = iter(decomposed_backward(settings, wanted, grads[0], *tensors))
            else:
                computed = iter(backward(grads[0], *tensors, *settings, wanted))
            return [next(computed) if is_wanted else None for is_wanted in wanted]

        return Derivatives(args[:inputs], gradients, None)

    def backward_rule(_result: Tensors, *args: Any) -> Derivatives:
        function = partial(decomposed_backward, args[inputs + 1 : -1], args[-1])
        return Derivatives(
            args[: inputs + 1], lambda grads, _, *tensors: _pullback(function, tensors)[1](list(grads)), None
        )

    _registry.differentiate(forward, inputs, forward_rule, has_tangent=False)
    _registry.differentiate(backward, inputs + 1, backward_rule)
