"""Autograd for registered operators. Every private torch name that this takes is in this file.

The public routes fall short: with `torch.library.register_autograd`, `torch.func.grad` raises and `torch.func.jvp`
silently gives zeros, and an `autograd.Function` around the operator breaks `fullgraph`. So the kernel at the Autograd
key does what torch's own do: it records one node at the current level of `torch.func`, and redispatches.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

try:
    from torch._functorch.utils import enable_single_level_autograd_function as _single_level
    from torch.autograd.forward_ad import _set_fwd_grad_enabled
    from torch.autograd.function import _SingleLevelFunction as _Function
except ImportError:
    # Plain autograd still works this way, and torch makes the transforms raise.
    _single_level = _set_fwd_grad_enabled = nullcontext  # type: ignore[assignment, misc]
    _Function = torch.autograd.Function  # type: ignore[misc]

_NO_CONTEXT = nullcontext()
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality


class Derivatives(NamedTuple):
    """How to differentiate one call. The functions hold no tensors themselves: they get `saved` as last arguments.

    Both count a list of tensors as its items, among differentiable inputs and among outputs.
    """

    saved: Sequence[Tensor | None]
    backward: Callable[..., Sequence[Tensor | None]]
    """From the outputs' gradients, and whether each input wants one, to the inputs' gradients."""
    tangent: Callable[..., Any] | None
    """From the inputs' tangents to the outputs'. Without it, forward mode raises."""


Rule: TypeAlias = Callable[..., Derivatives]
"""Takes the result of a call and then its arguments."""

Below: TypeAlias = Callable[..., Any]
"""The rest of an operator, after autograd."""


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def gate(inputs: int, record: Callable[..., Any]) -> Callable[..., Any]:
    """Goes to `record` if a derivative in the first `inputs` arguments is wanted, and straight on if not."""

    def call(below: Below, *args: Any) -> Any:
        is_wanted = in_forward_mode() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*args[:inputs]))
        if is_wanted and not torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOGRAD):
            return record(below, *args)
        return below(*args)

    return call


def kernel(operator: torch._ops.OpOverload, gate: Callable[..., Any]) -> Callable[..., Any]:
    """`gate` as a kernel for the Autograd key."""

    def redispatch(keyset: torch.DispatchKeySet, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keyset & torch._C._after_autograd_keyset, *args)

    return lambda keyset, *args: gate(partial(redispatch, keyset), *args)


def recorder(operator: torch._ops.OpOverload, inputs: int, rule: Rule) -> Callable[..., Any]:
    """A function that calls `operator` and records the call in the graph."""
    returns_list = isinstance(operator._schema.returns[0].type, torch.ListType)

    def forward(ctx: Any, call: tuple[Below, Sequence[Any], bool], *_inputs: Tensor | None) -> Any:
        below, args, grad_is_enabled = call
        if torch._C._are_functorch_transforms_active():
            # A Function turns both modes off, but outer levels of `torch.func` have yet to record this call.
            with torch.set_grad_enabled(grad_is_enabled), _set_fwd_grad_enabled(True):
                result = below(*args)
        else:
            result = below(*args)
        saved, ctx.backward_rule, ctx.tangent_rule = rule(result, *args)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        # A second result is indices, for which autograd would make a gradient of zeros.
        ctx.set_materialize_grads(not isinstance(result, tuple))
        return tuple(result) if returns_list else result

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.backward_rule(grads, ctx.needs_input_grad[1:], *ctx.saved_tensors)

    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> Any:
        if ctx.tangent_rule is None:
            raise NotImplementedError(f"{operator.name()} does not support forward-mode differentiation")
        result = ctx.tangent_rule(tangents, *ctx.saved_tensors)
        return tuple(result) if returns_list else result

    # Made by name, so that a graph's nodes say which operator they are.
    methods: dict[str, Any] = {
        "forward": staticmethod(forward),
        "backward": staticmethod(backward),
        "jvp": staticmethod(jvp),
    }
    if key := getattr(torch.autograd.Function, "_compiled_autograd_key", None):
        methods["_compiled_autograd_key"] = staticmethod(key)
    function: Any = type(operator.name().partition("::")[2].title().replace("_", ""), (_Function,), methods)

    def record(below: Below, *args: Any) -> Any:
        tensors = [tensor for arg in args[:inputs] for tensor in (arg if isinstance(arg, list) else [arg])]
        with _single_level() if torch._C._are_functorch_transforms_active() else _NO_CONTEXT:
            result = function.apply((below, args, torch.is_grad_enabled()), *tensors)
        return list(result) if returns_list else result

    return record
