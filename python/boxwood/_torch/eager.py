"""Calls an operator without torch's dispatcher, when the dispatcher would only pass the call on.

Its two trips between C++ and Python cost more than a small kernel. So plain tensors in plain eager code take this
shortcut. Whatever wants to see the call gets the registered operator: a compiler, tracer, transform, mode, tensor
subclass or profiler.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from boxwood._errors import InputError
from boxwood._torch import devices, private
from boxwood._torch.autograd import Recorder
from boxwood._torch.nesting import Arguments

_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None)])


def _is_plain_list(value: object) -> bool:
    return isinstance(value, (list, tuple)) and _PLAIN.issuperset(map(type, value))


def entry(
    operator: Callable[..., object],
    tensor_count: int,
    kernel: Callable[..., object],
    recorder: Recorder | None,
    autocast: Callable[..., Arguments] | None,
) -> Callable[..., Any]:
    """A function that calls `operator`, or its `kernel` if that comes to the same. Tensors are the first arguments."""

    def call(*args: Any) -> object:
        if is_compiling():
            return operator(*args)
        for tensor in args[:tensor_count]:
            if type(tensor) not in _PLAIN and not _is_plain_list(tensor):
                return operator(*args)
        if devices.has_kernels(args[0]) and not private.is_watched():
            if autocast is not None and torch.is_autocast_enabled("cpu" if args[0].is_cpu else "cuda"):
                args = autocast(*args)
            try:
                if recorder is None or not recorder.is_wanted(args):
                    return kernel(*args)
                if private.dispatcher_would_run_autograd():
                    return recorder.record(kernel, args)
            except InputError:
                pass  # The dispatcher gives data to lazy zeros, and unwraps functional and batched tensors.
        return operator(*args)

    return call
