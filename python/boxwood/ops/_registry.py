"""The one way to register a torch operator.

There is no autocast rule, on purpose. The kernels take any mix of dtypes and sum in float32 or better, so under
autocast an operator does just what it does outside: nothing is cast, and nothing is copied.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from boxwood.ops import _autograd

Operator: TypeAlias = Callable[..., Any]
"""An entry of `torch.ops.boxwood`. TorchScript can call it too."""

_library = torch.library.Library("boxwood", "DEF")


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any], waits: bool = False) -> Operator:
    """Registers an operator. Its schema must have no defaults, which the dispatcher would leave out of calls.

    One that `waits` for the GPU is kept out of CUDA graphs.
    """
    name = schema[: schema.index("(")]
    # A result's layout follows its input's, so a compiler must pass the strides that it traced with.
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    _library.define(schema, tags=[*tags, torch.Tag.cudagraph_unsafe] if waits else tags)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"boxwood::{name}", fake, lib=_library)
    return getattr(torch.ops.boxwood, name)  # type: ignore[no-any-return]


def define_filling(schema: str, allocate: Callable[..., Any], fill: Callable[..., None]) -> Operator:
    """Registers an operator whose result `allocate(*args)` makes, real or fake, and `fill(result, *args)` computes."""

    def kernel(*args: Any) -> Any:
        result = allocate(*args)
        fill(result, *args)
        return result

    return define(schema, kernel, allocate)


def differentiate(operator: Any, inputs: int, rule: _autograd.Rule, for_forward_mode: Operator | None = None) -> None:
    """Makes `operator` differentiable in its first `inputs` arguments.

    If `rule` gives no tangent, `for_forward_mode` can stand in for the whole operator while forward mode is on.
    """
    record = _autograd.recorder(operator.default, inputs, rule, for_forward_mode)
    _library.impl(operator.default, _autograd.kernel(operator.default, inputs, record), "Autograd", with_keyset=True)


def differentiate_as(operator: Any, inputs: int, replacement: Operator) -> None:
    """Calls `replacement` instead of `operator` when a derivative in its first `inputs` arguments is wanted."""
    kernel = _autograd.kernel(operator.default, inputs, lambda _keyset, *args: replacement(*args))
    _library.impl(operator.default, kernel, "Autograd", with_keyset=True)


def never_differentiate(operator: Any) -> None:
    """Lets calls of an operator with integer results skip autograd."""
    _library.impl(operator.default, torch.library.fallthrough_kernel, "Autograd")
