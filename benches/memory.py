"""The peak memory of one call, as the kernel sees it, so that it covers Rust's allocations as well as torch's."""

import ctypes
import re
from pathlib import Path

from .row import Call

# The kernel counts resident pages in batches, so a smaller peak is noise.
RESOLUTION = 1_000_000


def peak_memory(call: Call) -> int | None:
    """Bytes by which `call` raises resident memory, its result included. None without Linux and glibc."""
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or the call would reuse freed pages unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Lowers the high-water mark to the present size.
    except OSError:
        return None
    before = _high_water_mark()
    _result = call()
    return max(_high_water_mark() - before, RESOLUTION)


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
