"""The peak memory of one call."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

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
        _result = fresh.submit(call).result()
    return max(high_water_mark() - before, RESOLUTION)


def reset_peak() -> int:
    """Lowers the high-water mark to the memory in use, and returns that."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or what follows would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")
    return high_water_mark()


def high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
