"""Autograd for registered operators.

The public routes fall short: with `torch.library.register_autograd`, `torch.func.grad` raises and `torch.func.jvp`
silently gives zeros, and an `autograd.Function` around the operator breaks `fullgraph`. So the kernel at the Autograd
key does what torch's own do: it records one node at the current level of `torch.func`, and redispatches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from boxwood._torch import devices, private
from boxwood._torch.nesting import Arguments, flatten

Kernel: TypeAlias = Callable[..., object]
"""Computes an operator's result from its arguments, and records nothing."""

_requires_grad = attrgetter("requires_grad")


class Derivatives(NamedTuple):
    """How to differentiate one call. The functions hold no tensors themselves: they get `saved` as last arguments.

    Both count a list of tensors as its items, among differentiable inputs and among outputs.
    """

    saved: Sequence[Tensor | None]
    backward: Callable[..., Sequence[Tensor | None]]
    """From the outputs' gradients, and whether each input wants one, to the inputs' gradients."""
    tangent: Callable[..., object] | None
    """From the inputs' tangents to the outputs'. Without it, forward mode raises."""


@dataclass(frozen=True, kw_only=True)
class ByRule:
    """An operator is differentiable in its first `inputs` arguments, and its calls become nodes of the graph."""

    inputs: int
    rule: Callable[..., Derivatives]
    """Takes the result of a call and then its arguments."""
    has_tangent: bool = True
    """If the rule gives none, forward mode goes through the operator's decomposition."""


@dataclass(frozen=True, kw_only=True)
class ByReplacement:
    """When a derivative in the first `inputs` arguments is wanted, a differentiable function is called instead."""

    inputs: int
    replacement: Callable[..., object]


_Call: TypeAlias = tuple[Kernel, Arguments, bool]
"""What to run, on what, and whether gradients were enabled."""


def _node_type(name: str, rule: Callable[..., Derivatives], returns_list: bool) -> Any:
    """An `autograd.Function` of a `_Call` and its differentiable tensors. It can return a tuple, but not a list."""

    def forward(ctx: Any, call: _Call, *_inputs: Tensor | None) -> object:
        kernel, args, grad_is_enabled = call
        result: Any
        if private.transforms_are_active():
            # A Function turns both modes off, but outer levels of `torch.func` have yet to record this call.
            with torch.set_grad_enabled(grad_is_enabled), private.set_forward_mode_enabled(True):
                result = kernel(*args)
        else:
            result = kernel(*args)
        saved, ctx.backward_rule, ctx.tangent_rule = rule(result, *args)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        # A second result is indices, for which autograd would make a gradient of zeros.
        ctx.set_materialize_grads(not isinstance(result, tuple))
        return tuple(result) if returns_list else result

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        _call, *wanted = ctx.needs_input_grad
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.backward_rule(grads, wanted, *ctx.saved_tensors)

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> object:
        if ctx.tangent_rule is None:
            raise NotImplementedError(f"boxwood::{name} does not support forward-mode differentiation")
        result = ctx.tangent_rule(tangents, *ctx.saved_tensors)
        return tuple(result) if returns_list else result

    methods: dict[str, Callable[..., object]] = {"forward": forward, "backward": backward, "jvp": jvp}
    if private.compiled_autograd_key:
        methods["_compiled_autograd_key"] = private.compiled_autograd_key
    # Made by name, so that a graph's nodes say which operator they are.
    namespace = {key: staticmethod(method) for key, method in methods.items()}
    return type(name.title().replace("_", ""), (private.Function,), namespace)


class Recorder:
    """Runs the calls of one operator so that autograd can differentiate them."""

    def __init__(
        self, name: str, how: ByRule | ByReplacement, returns_list: bool, decomposition: Callable[..., object] | None
    ) -> None:
        self._name, self._how, self._returns_list, self._decomposition = name, how, returns_list, decomposition
        self._node: Any = _node_type(name, how.rule, returns_list) if isinstance(how, ByRule) else None

    def is_wanted(self, args: Arguments) -> bool:
        # If torch does not tell of forward mode, a node is recorded anyway, and torch asks it for any tangent.
        if private.may_be_in_forward_mode():
            return True
        if torch.is_grad_enabled():
            for value in args[: self._how.inputs]:
                if isinstance(value, Tensor):
                    if value.requires_grad:
                        return True
                elif value is not None and any(map(_requires_grad, value)):
                    return True
        return False

    def record(self, kernel: Kernel, args: Arguments) -> object:
        how = self._how
        # Where the kernels cannot give the derivative that is wanted, autograd traces the decomposition instead.
        lacks_tangent = isinstance(how, ByRule) and not how.has_tangent and private.in_forward_mode()
        if self._decomposition and (lacks_tangent or not devices.has_kernels(self._name, args[0], may_try=False)):
            return self._decomposition(*args)
        if isinstance(how, ByReplacement):
            return how.replacement(*args)
        call, inputs = (kernel, args, torch.is_grad_enabled()), flatten(args[: how.inputs])
        if private.transforms_are_active():
            with private.allow_function_in_transform():
                result = self._node.apply(call, *inputs)
        else:
            result = self._node.apply(call, *inputs)
        return list(result) if self._returns_list else result

    def dispatch(self, redispatch: Callable[..., object], keys: torch.DispatchKeySet, *args: object) -> object:
        """The kernel at the dispatcher's Autograd key, once it is given the operator's `redispatch`."""
        kernel = partial(_after_autograd, redispatch, keys)
        return self.record(kernel, args) if self.is_wanted(args) else kernel(*args)


def _after_autograd(redispatch: Callable[..., object], keys: torch.DispatchKeySet, *args: object) -> object:
    with private.below_autograd():
        return redispatch(private.after_autograd(keys), *args)
