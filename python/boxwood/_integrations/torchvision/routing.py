"""Sends another library's registered operators to other kernels and back, while any thread may be calling them.

torch's dispatcher reads its tables without a lock, and frees a kernel that is replaced or removed even if a thread is
inside it. So neither is ever done. Each operator gets one router for the life of the process, under a dispatch key that
had no kernel, and the router decides whether it takes a call or passes it on.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import DispatchKey, DispatchKeySet

from boxwood._integrations.replacing import trial

Attempt: TypeAlias = Callable[..., tuple[Any, ...]]
"""From the dispatch keys and the arguments of a call to `(result,)`, or to `()` if the call is passed on."""


class Router:
    """Has `attempts`, by name, for operators in `namespace` that have no kernel of their own under `key`."""

    def __init__(self, namespace: str, key: DispatchKey, attempts: Mapping[str, Attempt]) -> None:
        self._namespace, self._key, self._waiting = namespace, key, dict(attempts)
        self._library = torch.library.Library(namespace, "IMPL")

    def install(self) -> None:
        for name, attempt in list(self._waiting.items()):
            self._library.impl(name, self._route(name, attempt), self._key.name, with_keyset=True)
            del self._waiting[name]

    def _route(self, name: str, attempt: Attempt) -> Any:
        key, operator = self._key, getattr(getattr(torch.ops, self._namespace), name).default
        if key.name.startswith("Autograd"):
            # The operator has one autograd kernel for all devices, which this key hides.
            pass_on = torch.library.get_kernel(operator, key).call_boxed
        else:
            pass_on = partial(_below, operator, key)

        def route(keys: DispatchKeySet, *args: object) -> object:
            taken = () if trial.thread.is_on_trial else attempt(keys, *args)
            return taken[0] if taken else pass_on(keys, *args)

        # After a graph break, the compiler would otherwise trace into whatever Python the dispatcher calls.
        return torch.compiler.disable(route)


def _below(operator: Any, key: DispatchKey, keys: DispatchKeySet, *args: object) -> object:
    return operator.redispatch(keys.remove(key), *args)
