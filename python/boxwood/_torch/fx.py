"""Makes a function one node of a `torch.fx` graph, however it was imported.

`torch.fx.wrap` would cover only calls from the function's own module. A decorator would give every function the same
code object, on which `torch.compile` counts its recompilations.
"""

import inspect
from collections.abc import Callable
from typing import TypeVar, cast

from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import Argument, map_aggregate

_Result = TypeVar("_Result")


def is_traced(*values: object) -> bool:
    for value in values:
        if type(value) is Tensor or value is None:  # Every call comes through here.
            continue
        if isinstance(value, Proxy) or (isinstance(value, (list, tuple)) and is_traced(*value)):
            return True
    return False


def record(function: Callable[..., _Result], arguments: dict[str, object]) -> _Result:
    """`arguments` has a value for every parameter, and one at least is traced. The result is a proxy."""
    parameters = inspect.signature(function).parameters.values()
    args = tuple(arguments[each.name] for each in parameters if each.kind is not each.KEYWORD_ONLY)
    keywords = {
        each.name: cast(Argument, arguments[each.name]) for each in parameters if each.kind is each.KEYWORD_ONLY
    }
    leaves: list[object] = []
    map_aggregate(cast(Argument, (args, keywords)), leaves.append)
    proxy = next(leaf for leaf in leaves if isinstance(leaf, Proxy))
    return cast(_Result, proxy.tracer.create_proxy("call_function", function, args, keywords))
