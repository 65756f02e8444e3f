"""Calls an operator without torch's dispatcher, when the dispatcher would only pass the call on.

Its two trips between C++ and Python cost more than a small kernel. So plain tensors in plain eager code take this
shortcut. Whatever wants to see the call gets the registered operator: a compiler, tracer, transform, mode, tensor
subclass or profiler.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from boxwood import _native
from boxwood._torch import devices, private, results
from boxwood._torch.autograd import Recorder
from boxwood._torch.declaration import Declaration
from boxwood._torch.nesting import Arguments

_PLAIN = frozenset([Tensor, torch.nn.Parameter])
# torch adds a view's offset to a null base. No offset is as large as this.
_SURELY_AN_ADDRESS = 1 << 44


def _are_plain(values: Iterable[Any]) -> bool:
    """Whether a kernel can read these tensors, and lists of them, as they are.

    Only the dispatcher gives data to lazy zeros, and unwraps functional and batched tensors.
    """
    for value in values:
        if type(value) in _PLAIN:
            try:
                address = value.data_ptr()
            except RuntimeError:  # It has no storage.
                return False
            if address < _SURELY_AN_ADDRESS and address == value.storage_offset() * value.itemsize and value.numel():
                return False
        elif value is not None and not (isinstance(value, (list, tuple)) and _are_plain(value)):
            return False
    return True


def entry(
    name: str,
    declaration: Declaration,
    operator: Callable[..., object],
    kernel: Callable[..., object],
    recorder: Recorder | None,
    autocast: Callable[..., Arguments] | None,
) -> Callable[..., Any]:
    """A function that calls `operator`, or its `kernel` if that comes to the same. Tensors are the first arguments."""
    tensor_count, has_cuda_kernel = len(declaration.tensors), declaration.has_cuda_kernel

    def call(*args: Any) -> object:
        if is_compiling() or private.is_watched() or not _are_plain(args[:tensor_count]):
            return operator(*args)
        if devices.has_kernels(name, args[0]):
            if autocast is not None and torch.is_autocast_enabled("cpu" if args[0].is_cpu else "cuda"):
                args = autocast(*args)
            if recorder is None or not recorder.is_wanted(args):
                # On few boxes, each further function call is a per cent of the whole.
                return _native.run(name, args, results.allocate) if has_cuda_kernel else kernel(*args)
            if private.dispatcher_would_run_autograd():
                return recorder.record(kernel, args)
        return operator(*args)

    return call
