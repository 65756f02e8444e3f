"""The one way to register a torch operator.

There is no autocast rule, on purpose. The kernels take any mix of dtypes and sum in float32 or better, so under
autocast an operator does just what it does outside: nothing is cast, and nothing is copied.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from boxwood._torch import autograd as _autograd
from boxwood._torch import devices as _devices
from boxwood._torch import eager as _eager
from boxwood._torch import vmap as _vmap

Operator: TypeAlias = Callable[..., Any]
"""Calls an entry of `torch.ops.boxwood`, as `_eager.entry` does. TorchScript can call it too."""

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
"""The plain-ATen form of each overload that has one."""

_library = torch.library.Library("boxwood", "DEF")


def _define(
    schema: str,
    kernel: Callable[..., Any],
    elsewhere: Callable[..., Any],
    fake: Callable[..., Any],
    vmap: Callable[..., Any],
    *tags: torch.Tag,
) -> Any:
    """`elsewhere` stands in for `kernel` on other devices. The dispatcher would drop defaults, so `schema` has none."""

    def on_any_device(*args: Any) -> Any:
        return kernel(*args) if _devices.has_kernels(args[0]) else elsewhere(*args)

    name = schema[: schema.index("(")]
    # A result's layout follows its input's, so a compiler must pass the strides that it traced with.
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides, *tags])
    operator = getattr(torch.ops.boxwood, name)
    _library.impl(name, on_any_device, "CompositeExplicitAutograd")
    torch.library.register_fake(operator.default, fake, lib=_library)
    torch.library.register_vmap(operator.default, partial(vmap, operator), lib=_library)
    return _eager.entry(operator, kernel)


def define_selecting(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Operator:
    """Registers an operator with no derivative, whose result has a length that depends on the data."""
    elsewhere = partial(_devices.through_cpu, kernel)
    # It waits for the GPU, which a CUDA graph cannot.
    operator: Operator = _define(schema, kernel, elsewhere, fake, _vmap.refusing, torch.Tag.cudagraph_unsafe)
    never_differentiate(operator)
    return operator


def define_filling(
    schema: str,
    allocate: Callable[..., Any],
    fill: Callable[..., None],
    decomposition: Callable[..., Any] | None = None,
) -> Operator:
    """Registers an operator whose result `allocate(*args)` makes, real or fake, and `fill(result, *args)` computes.

    A device with no kernel of ours uses the `decomposition`, or else the CPU.
    """

    def kernel(*args: Any) -> Any:
        result = allocate(*args)
        fill(result, *args)
        return result

    def elsewhere(*args: Any) -> Any:
        if decomposition is None:
            return _devices.through_cpu(kernel, *args)
        return tree_map(Tensor.copy_, allocate(*args), decomposition(*args))

    operator = _define(schema, kernel, elsewhere, allocate, _vmap.looping)
    if decomposition is not None:
        DECOMPOSITIONS[operator.default] = decomposition
    return operator  # type: ignore[no-any-return]


def _on_derivative(operator: Any, inputs: int, record: Callable[..., Any], has_tangent: bool = True) -> None:
    """Where the kernels cannot give the derivative that is wanted, autograd traces the decomposition instead."""
    decomposition = DECOMPOSITIONS.get(operator.default)

    def choose(below: _autograd.Below, *args: Any) -> Any:
        if decomposition is None or (
            _devices.has_kernels(args[0]) and (has_tangent or not _autograd.in_forward_mode())
        ):
            return record(below, *args)
        return decomposition(*args)

    gate = _autograd.gate(inputs, choose)
    operator.shortcut = partial(gate, operator.kernel)
    _library.impl(operator.default, _autograd.kernel(operator.default, gate), "Autograd", with_keyset=True)


def differentiate(operator: Any, inputs: int, rule: _autograd.Rule, has_tangent: bool = True) -> None:
    """Makes `operator` differentiable in its first `inputs` arguments. `has_tangent` says whether `rule` gives one."""
    _on_derivative(operator, inputs, _autograd.recorder(operator.default, inputs, rule), has_tangent)


def differentiate_as(operator: Any, inputs: int, replacement: Operator) -> None:
    """Calls `replacement` instead of `operator` when a derivative in its first `inputs` arguments is wanted."""
    _on_derivative(operator, inputs, lambda _below, *args: replacement(*args))


def never_differentiate(operator: Any) -> None:
    """Lets calls of an operator with integer results skip autograd."""
    _library.impl(operator.default, torch.library.fallthrough_kernel, "Autograd")
