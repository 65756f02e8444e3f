"""The peak memory of one call."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
from torch.utils._pytree import tree_leaves

from .row import Call

# The kernel counts resident pages in batches, so a smaller peak is noise.
RESOLUTION = 1_000_000


def peak_memory(call: Call, device: str) -> int | None:
    """Bytes by which `call` raises the memory in use, its result included."""
    return _on_cuda(call) if device == "cuda" else _resident(call)


def _on_cuda(call: Call) -> int:
    """All of boxwood's device memory comes from torch's allocator."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return max(torch.cuda.max_memory_allocated() - before, RESOLUTION)


def _resident(call: Call) -> int | None:
    """As the kernel sees it, so that it covers Rust's allocations as well as torch's. None without Linux and glibc."""
    try:
        before = reset_peak()
    except OSError:
        return None
    with ThreadPoolExecutor(1) as fresh:  # Threads that have run before keep scratch, which would not show.
        result = fresh.submit(call).result()
    # A new thread inherits the heap of one that has ended, and `malloc_trim` leaves the top of that resident.
    return max(high_water_mark() - before, _written_bytes(result), RESOLUTION)


def _written_bytes(result: object) -> int:
    """At least so much of it is resident. Its zeros may lie on pages that were never touched."""
    arrays = [part for part in tree_leaves(result) if isinstance(part, torch.Tensor | numpy.ndarray)]
    return sum(int(torch.as_tensor(array).count_nonzero()) * array.itemsize for array in arrays)


def reset_peak() -> int:
    """Lowers the high-water mark to the memory in use, and returns that."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or what follows would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")
    return high_water_mark()


def high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
