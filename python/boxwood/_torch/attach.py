"""Hands the native module what it needs of torch, which it does not link to."""

import ctypes
import sys
from pathlib import Path

import torch
from torch.utils.dlpack import to_dlpack

from boxwood import _native
from boxwood._torch import private
from boxwood._torch.cuda import TorchHost


def _threading_functions() -> tuple[int, int] | None:
    """Addresses in torch's stable C interface, which has these from 2.10 on."""
    # Elsewhere than on Windows, a lookup in the extension module also searches the libraries that it loaded.
    path = Path(torch.__file__).parent / "lib" / "torch_cpu.dll" if sys.platform == "win32" else private.EXTENSION_PATH
    try:
        library = ctypes.CDLL(str(path))
        functions = library.torch_parallel_for, library.torch_get_num_threads
    except (OSError, AttributeError):
        return None
    parallel_for, get_num_threads = (ctypes.cast(function, ctypes.c_void_p).value for function in functions)
    return (parallel_for, get_num_threads) if parallel_for and get_num_threads else None


_threading = _threading_functions()
USES_TORCH_THREADS = _threading is not None
_native.attach_torch(torch.Tensor, to_dlpack, _threading)
_native.set_cuda_host(TorchHost())
