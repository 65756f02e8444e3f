"""Calls an operator without torch's dispatcher, when the dispatcher would only pass the call on.

Its two trips between C++ and Python cost more than a small kernel. So plain tensors in plain eager code take this
shortcut. Whatever wants to see the call gets the registered operator: a compiler, tracer, transform, mode, tensor
subclass or profiler. The private torch names that tell are all in this file; without them there is no shortcut.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from boxwood._errors import InputError
from boxwood.ops import _devices

_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None)])

try:
    from torch._C import DispatchKey, DispatchKeySet, _dispatch_tls_local_include_set, _is_torch_function_mode_enabled
    from torch._C._autograd import _profiler_enabled
    from torch.jit._builtins import _register_builtin

    # Dispatch modes, tracing, functionalization and transforms each turn on a further key.
    _USUAL_KEYS = DispatchKeySet(DispatchKey.BackendSelect).add(DispatchKey.ADInplaceOrView).raw_repr()
except (ImportError, AttributeError):
    _USUAL_KEYS = 0


def _is_watched() -> bool:
    has_other_keys = _dispatch_tls_local_include_set().raw_repr() | _USUAL_KEYS != _USUAL_KEYS
    return has_other_keys or _is_torch_function_mode_enabled() or _profiler_enabled()


def entry(operator: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `operator`, or if that comes to the same, its own attribute `shortcut`.

    That is `kernel` until autograd is put before it. It also has the attributes `kernel` and `default`.
    """
    types = [str(argument.type) for argument in operator.default._schema.arguments]
    tensors, starts_with_list = sum("Tensor" in name for name in types), "List" in types[0]

    def call(*args: Any) -> Any:
        if is_compiling():
            return operator(*args)
        is_plain = _PLAIN.issuperset(map(type, (*args[0], *args[1:tensors]) if starts_with_list else args[:tensors]))
        if is_plain and _devices.has_kernels(args[0]) and not _is_watched():
            try:
                return attributes["shortcut"](*args)
            except InputError:
                pass  # The dispatcher gives data to lazy zeros, and to what a finished transform has left wrapped.
        return operator(*args)

    attributes = vars(call)
    attributes.update(shortcut=kernel, kernel=kernel, default=operator.default)
    if not _USUAL_KEYS:
        vars(operator).update(attributes)
        return operator  # type: ignore[no-any-return]
    _register_builtin(call, operator.default.name())  # So that TorchScript calls the operator itself.
    return call
