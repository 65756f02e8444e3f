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

from boxwood._torch import devices, private
from boxwood._torch.autograd import Recorder
from boxwood._torch.nesting import Arguments

_PLAIN = frozenset([Tensor, torch.nn.Parameter])
# torch adds a view's offset to a null base. No offset is as large as this.
_SURELY_AN_ADDRESS = 1 << 44


def _is_plain(value: Any) -> bool:
    """Whether a kernel can read this tensor, or list of them, as it is.

    Only the dispatcher gives data to lazy zeros, and unwraps functional and batched tensors.
    """
    if type(value) not in _PLAIN:
        return value is None or (isinstance(value, (list, tuple)) and all(map(_is_plain, value)))
    try:
        address: int = value.data_ptr()
    except RuntimeError:  # It has no storage.
        return False
    return address >= _SURELY_AN_ADDRESS or address != value.storage_offset() * value.itemsize or not value.numel()


def entry(
    operator: Callable[..., object],
    tensor_count: int,
    kernel: Callable[..., object],
    recorder: Recorder | None,
    autocast: Callable[..., Arguments] | None,
) -> Callable[..., Any]:
    """A function that calls `operator`, or its `kernel` if that comes to the same. Tensors are the first arguments."""

    def call(*args: Any) -> object:
        if is_compiling() or private.is_watched():
            return operator(*args)
        for tensor in args[:tensor_count]:
            if not _is_plain(tensor):
                return operator(*args)
        if devices.has_kernels(args[0]):
            if autocast is not None and torch.is_autocast_enabled("cpu" if args[0].is_cpu else "cuda"):
                args = autocast(*args)
            if recorder is None or not recorder.is_wanted(args):
                return kernel(*args)
            if private.dispatcher_would_run_autograd():
                return recorder.record(kernel, args)
        return operator(*args)

    return call
