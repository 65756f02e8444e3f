"""Launches the committed PTX of a plain kernel on torch's current stream. It needs only the driver."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

PTX = Path(__file__).parent / "ptx"
# As many tensors, integers and floats as `Arguments` in plain.cuh holds.
TENSORS, INTEGERS, FLOATS = 12, 24, 4


def packed(addresses: Sequence[int], integers: Sequence[int], floats: Sequence[float]) -> ctypes.c_char_p:
    groups = (addresses, TENSORS), (integers, INTEGERS), (floats, FLOATS)
    numbers = [number for group, room in groups for number in [*group, *[0] * (room - len(group))]]
    return ctypes.c_char_p(struct.pack(f"{TENSORS}Q{INTEGERS}i{FLOATS}f", *numbers))


def ptx_of(kernel: str) -> str:
    (ptx,) = (text for text in map(Path.read_text, PTX.glob("*.ptx")) if f".entry {kernel}(" in text)
    return ptx


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


@cache
def _context(device: int) -> ctypes.c_void_p:
    """The one that torch uses."""
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(handle), device)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


@cache
def _function(kernel: str, _device: int) -> ctypes.c_void_p:
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), ptx_of(kernel).encode())
    _call("cuModuleGetFunction", ctypes.byref(function), module, kernel.encode())
    return function


def launch(
    kernel: str,
    threads: int,
    tensors: Sequence[Tensor],
    integers: Sequence[int] = (),
    floats: Sequence[float] = (),
    block: int = 256,
) -> None:
    """With at least so many `threads`. The tensors must be contiguous, and on the current device."""
    stream = torch.cuda.current_stream()
    # A thread of autograd's may have no context yet.
    _call("cuCtxSetCurrent", _context(stream.device_index))
    function = _function(kernel, stream.device_index)
    arguments = packed([tensor.data_ptr() for tensor in tensors], integers, floats)
    sizes = -(-threads // block), 1, 1, block, 1, 1
    _call("cuLaunchKernel", function, *sizes, 0, ctypes.c_void_p(stream.cuda_stream), ctypes.byref(arguments), None)
