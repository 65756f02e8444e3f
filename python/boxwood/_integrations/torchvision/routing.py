"""Sends another library's registered operators to other kernels and back, while any thread may be calling them.

torch's dispatcher reads its tables without a lock, and frees a kernel that is replaced or removed even if a thread is
inside it. So neither is ever done. Each operator gets one router for the life of the process, under a dispatch key that
had no kernel, and a switch says whether the router takes a call or passes it on.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import torch
from torch import DispatchKey, DispatchKeySet

from boxwood._integrations.patch import Undo

Kernel: TypeAlias = Callable[..., object]

_DEVICES = {DispatchKey.CPU: "cpu", DispatchKey.CUDA: "cuda", DispatchKey.AutocastCPU: "cpu"}


class Router:
    """Has `kernels`, by name, for operators in `namespace` that have none of their own under `key`.

    That is `AutocastCPU` for autocast rules. For kernels it is `BackendSelect`, the last key before a device's own.
    """

    def __init__(self, namespace: str, key: DispatchKey, kernels: Mapping[str, Kernel]) -> None:
        self._namespace, self._key, self._waiting = namespace, key, dict(kernels)
        self._library = torch.library.Library(namespace, "IMPL")
        self.devices: set[str] = set()
        """The types of device whose calls are taken."""

    def switch_on(self, device: str) -> Undo:
        for name, kernel in list(self._waiting.items()):
            self._library.impl(name, self._route(name, kernel), self._key.name, with_keyset=True)
            del self._waiting[name]
        self.devices.add(device)
        return partial(self.devices.discard, device)

    def _route(self, name: str, kernel: Kernel) -> Kernel:
        operator, own_device = getattr(getattr(torch.ops, self._namespace), name).default, _DEVICES.get(self._key)

        def route(keys: DispatchKeySet, *args: object) -> object:
            remaining = keys.remove(self._key)
            if (own_device or _DEVICES.get(remaining.highestPriorityTypeId())) in self.devices:
                return kernel(*args)
            return operator.redispatch(remaining, *args)

        # After a graph break, the compiler would otherwise trace into whatever Python the dispatcher calls.
        hidden: Kernel = torch.compiler.disable(route)
        return hidden
