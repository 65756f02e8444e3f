"""Counts the calls that each replacement took and passed on, and puts them into words.

Under `boxwood run --report`, each counter is a small file that is mapped into memory. So it is up to date however its
process ends, and workers are usually killed, or leave without running their exit handlers.
"""

import contextlib
import json
import mmap
import os
import struct
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, TypeAlias

FOLDER = "BOXWOOD_REPORT"
"""The variable that names the folder of those files."""

Calls: TypeAlias = dict[str, Counter[str]]
"""By function, the number of calls for each reason to pass one on. Those that were taken have the empty reason."""

NOTES = ""
"""Stands for a function, under which each note is counted once for each process that made it."""
PATCHED = "patched"
"""The note of a process that has imported a library under the patch."""

_COUNTER = struct.Struct("Q")
_counters: dict[tuple[str, str, str], Any] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_counters.clear)


def add(library: str, function: str, reason: str = "") -> None:
    _counter((library, function, reason))[0] += 1


def note(library: str, text: str) -> None:
    _counter((library, NOTES, text))[0] = 1


def _counter(key: tuple[str, str, str]) -> Any:
    return _counters.get(key) or _counters.setdefault(key, _new_counter(key))


def _new_counter(key: tuple[str, str, str]) -> Any:
    if folder := os.environ.get(FOLDER):
        try:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(_COUNTER.pack(0) + json.dumps(key).encode())
                file.flush()
                return memoryview(mmap.mmap(file.fileno(), _COUNTER.size)).cast("Q")
        except OSError:
            pass  # This process has outlived the command, or runs as another user.
    return [0]


def in_this_process(library: str) -> Calls:
    calls: Calls = defaultdict(Counter)
    for (owner, function, reason), counter in _counters.copy().items():
        if owner == library and function != NOTES:
            calls[function][reason] = counter[0]
    return calls


def in_folder(folder: Path) -> dict[str, Calls]:
    """The sums over all processes, by library."""
    libraries: dict[str, Calls] = defaultdict(lambda: defaultdict(Counter))
    for contents in map(Path.read_bytes, folder.iterdir()):
        if contents:  # Or its process is only now writing it.
            library, function, reason = json.loads(contents[_COUNTER.size :])
            libraries[library][function][reason] += _COUNTER.unpack_from(contents)[0]
    return libraries


def describe(calls: Calls) -> list[str]:
    lines = []
    for function, reasons in sorted(calls.items()):
        lines.append(f"{function}: took {reasons['']}, passed on {reasons.total() - reasons['']}")
        lines += [f"  {count} because {reason}" for reason, count in reasons.most_common() if reason]
    return lines


def tell(text: str) -> None:
    """Writes to standard error. If that is closed, `print` alone would write into the program's output."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # Nobody may be reading any more.
            print(text, file=sys.stderr, flush=True)
