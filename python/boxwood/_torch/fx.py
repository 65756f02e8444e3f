"""Makes a function one node of a `torch.fx` graph, however it was imported.

`torch.fx.wrap` would cover only calls from the function's own module. A decorator would give every function the same
code object, on which `torch.compile` counts its recompilations.
"""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.fx import Proxy
from torch.utils._pytree import tree_leaves


def is_traced(*values: object) -> bool:
    for value in values:
        if type(value) is Tensor:  # Every call comes through here.
            continue
        if isinstance(value, Proxy) or (isinstance(value, (list, tuple)) and is_traced(*value)):
            return True
    return False


def record(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """`arguments` has a value for every parameter, and one at least is traced."""
    args = tuple(arguments[name] for name in inspect.signature(function).parameters)
    proxy = next(leaf for leaf in tree_leaves(args) if isinstance(leaf, Proxy))
    return proxy.tracer.create_proxy("call_function", function, args, {})
