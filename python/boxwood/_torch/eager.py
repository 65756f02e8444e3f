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
from boxwood._torch import devices as _devices

_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None)])

try:
    from torch._C import (
        _are_functorch_transforms_active,
        _is_torch_function_mode_enabled,
        _is_tracing,
        _len_torch_dispatch_stack,
    )
    from torch._C._autograd import _profiler_enabled

    _CAN_TELL = True
except ImportError:
    _CAN_TELL = False

try:
    from torch.jit._builtins import _register_builtin
except ImportError:  # A torch without TorchScript.

    def _register_builtin(fn: Any, op: Any) -> None:
        pass


def _is_watched() -> bool:
    return (
        not _CAN_TELL
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or _is_torch_function_mode_enabled()
        or _is_tracing()
        or _profiler_enabled()
    )


def entry(operator: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls `operator`, or if that comes to the same, its own attribute `shortcut`.

    That is `kernel` until autograd is put before it. It also has the attributes `kernel` and `default`.
    """
    types = [str(argument.type) for argument in operator.default._schema.arguments]
    tensors, starts_with_list = sum("Tensor" in name for name in types), "List" in types[0]

    def call(*args: Any) -> Any:
        if is_compiling():
            return operator(*args)
        for tensor in (*args[0], *args[1:tensors]) if starts_with_list else args[:tensors]:
            if type(tensor) not in _PLAIN:
                return operator(*args)
        if _devices.has_kernels(args[0]) and not _is_watched():
            try:
                return attributes["shortcut"](*args)
            except InputError:
                pass  # The dispatcher gives data to lazy zeros, and unwraps functional and batched tensors.
        return operator(*args)

    attributes = vars(call)
    attributes.update(shortcut=kernel, kernel=kernel, default=operator.default)
    _register_builtin(call, operator.default.name())  # So that TorchScript calls the operator itself.
    return call
