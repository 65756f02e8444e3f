"""Registers an operator that is not linear, with its backward.

The first derivative in reverse mode is a kernel. Tangents and higher derivatives come from the operator's
decomposition, which is slower and takes more memory.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import compress
from typing import Any, Generic, TypeAlias

import torch
from torch import Tensor

from boxwood._errors import refusal
from boxwood._torch import private
from boxwood._torch.autograd import ByRule, Derivatives
from boxwood._torch.declaration import Declaration
from boxwood._torch.nesting import Arguments
from boxwood._torch.operator import FixedShape, Params
from boxwood._torch.tensors import gradient_of

Tensors: TypeAlias = Sequence[Tensor | None]


class Nonlinear(Generic[Params]):
    """Registers `<name>`, which is differentiable in all its float tensors, and `<name>_backward`.

    The second takes `(grad_output, *tensors, *settings, wanted)`, and lists the gradients whose entry in `wanted` is
    true. A setting that is added after a release comes after `wanted`, so that stored programs still bind.
    """

    def __init__(
        self,
        *,
        name: str,
        fake: Callable[Params, Tensor],
        decomposition: Callable[Params, Tensor],
        may_be_on_cpu: Collection[str] = (),
        autocast: Callable[..., Arguments] | None = None,
    ) -> None:
        tensors = Declaration.of(name).tensors
        # Where each lies among the arguments of a forward call.
        self._tensors, self._settings = slice(len(tensors)), slice(len(tensors), None)
        # Its place among the arguments of a backward call.
        self._wanted = Declaration.of(f"{name}_backward").parameters.index("wanted")
        self._decomposition: Callable[..., Tensor] = decomposition
        forward: FixedShape[..., Tensor] = FixedShape(
            name=name,
            fake=fake,
            decomposition=decomposition,
            derivative=ByRule(inputs=len(tensors), rule=self._forward_rule, has_tangent=False),
            may_be_on_cpu=may_be_on_cpu,
            autocast=autocast,
        )
        backward: FixedShape[..., list[Tensor]] = FixedShape(
            name=f"{name}_backward",
            fake=self._fake_gradients,
            derivative=ByRule(inputs=1 + len(tensors), rule=self._backward_rule),
            may_be_on_cpu=may_be_on_cpu,
        )
        self.forward: Callable[Params, Tensor] = forward.register()
        self._backward = backward.register()

    def _split_backward(self, args: Arguments) -> tuple[Tensor, Arguments, Arguments, Sequence[bool]]:
        grad_output, *forward_args = args
        wanted = forward_args.pop(self._wanted - 1)
        return grad_output, tuple(forward_args[self._tensors]), tuple(forward_args[self._settings]), wanted

    def _fake_gradients(self, *args: object) -> list[Tensor]:
        _, tensors, _, wanted = self._split_backward(args)
        chosen = list(compress(tensors, wanted))
        if len(wanted) != len(tensors) or not all(each is not None and each.is_floating_point() for each in chosen):
            raise refusal("wanted", f"{len(tensors)} flags, true only for float tensors that are given", wanted)
        return [gradient_of(tensor) for tensor in chosen]

    def _decomposed_backward(
        self, settings: Arguments, wanted: Sequence[bool], grad: Tensor, *tensors: Tensor | None
    ) -> Tensors:
        pull = _pullback(lambda *tensors: self._decomposition(*tensors, *settings), tensors)
        return list(compress(pull(grad), wanted))

    def _forward_rule(self, _output: Tensor, *args: Any) -> Derivatives:
        return Derivatives(args[self._tensors], partial(self._gradients, args[self._settings]), tangent=None)

    def _gradients(
        self, settings: Arguments, grads: Sequence[Tensor], wanted: Sequence[bool], *tensors: Tensor | None
    ) -> Tensors:
        if private.in_forward_mode() or private.is_batched_gradient(grads[0]):
            return _spread(self._decomposed_backward(settings, wanted, grads[0], *tensors), wanted)
        args = [grads[0], *tensors, *settings]
        args.insert(self._wanted, wanted)
        return _spread(self._backward(*args), wanted)

    def _backward_rule(self, _gradients: Tensors, *args: object) -> Derivatives:
        grad_output, tensors, settings, wanted = self._split_backward(args)
        backward = partial(self._decomposed_backward, settings, wanted)
        return Derivatives(
            saved=(grad_output, *tensors),
            backward=lambda grads, _wanted, *saved: _pullback(backward, saved)(list(grads)),
            tangent=None,
        )


def _pullback(function: Callable[..., object], inputs: Tensors) -> Callable[[object], Tensors]:
    """That of `torch.func.vjp`, for inputs of which some are None, or integers."""
    floats = {nth: tensor for nth, tensor in enumerate(inputs) if tensor is not None and tensor.is_floating_point()}

    def of_floats(floats: dict[int, Tensor]) -> object:
        return function(*(floats.get(nth, tensor) for nth, tensor in enumerate(inputs)))

    pull = torch.func.vjp(of_floats, floats)[1]
    return lambda grads: list(map(pull(grads)[0].get, range(len(inputs))))


def _spread(gradients: Tensors, wanted: Sequence[bool]) -> Tensors:
    """`gradients` in the places where `wanted` is true, and None in the others."""
    remaining = iter(gradients)
    return [next(remaining) if is_wanted else None for is_wanted in wanted]
