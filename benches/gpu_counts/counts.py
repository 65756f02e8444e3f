"""Runs one side of a job, and counts."""

import os
import re
import resource
import subprocess
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from cuda import build
from tests.cuda import standin
from tests.cuda.host import DeviceTensor, Host

from . import plain

ARCHITECTURE = "sm_90"


class CountingHost(Host):
    """Also notes the most working memory that a call has held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.held = self.most_held = 0

    def allocate(self, ordinal: int, nbytes: int) -> DeviceTensor:
        buffer = super().allocate(ordinal, nbytes)
        self.held += nbytes
        self.most_held = max(self.most_held, self.held)
        weakref.finalize(buffer, lambda: setattr(self, "held", self.held - nbytes))
        return buffer


@dataclass(frozen=True)
class Assembly:
    registers: int
    spills: bool
    seconds: float


@cache
def assembly(kernel: str) -> Assembly:
    """What `ptxas` makes of one kernel, and the least processor time that it takes in a few runs."""
    shipped = [path.read_text() for path in sorted(Path(build.FOLDER, "ptx").iterdir())]
    ptx = next((text for text in shipped if f".entry {kernel}(" in text), None) or plain.ptx_of(kernel)
    ptx = build.cut_to_kernel(ptx, kernel)
    options = [f"--gpu-name={ARCHITECTURE}", "--verbose", "--output-file", os.devnull]
    command, seconds = [build.ptxas(), *options, "/dev/stdin"], []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        log = subprocess.run(command, input=ptx, capture_output=True, text=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    (registers,), (spilled,) = (
        re.findall(each, log.stderr) for each in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )
    return Assembly(int(registers), spilled != "0", min(seconds))


@dataclass(frozen=True)
class Counts:
    """Sums over all launches of one side. The clearing of memory counts too, and matrix products do not."""

    calls: list[standin.Call]
    working_bytes: int

    def total(self, what: str) -> int:
        return sum(getattr(call, what) for call in self.calls)

    @property
    def assemblies(self) -> list[Assembly]:
        return [assembly(kernel) for kernel in {call.kernel for call in self.calls if call.kernel}]

    @property
    def registers(self) -> int:
        return max(each.registers for each in self.assemblies)


def count(host: CountingHost, side: Callable[[], Any]) -> tuple[list[Tensor], Counts]:
    before = host.most_held = host.held
    with host.scope(), standin.recorded() as calls:
        results = [each.download() if isinstance(each, DeviceTensor) else each for each in tree_leaves(side())]
    return results, Counts([call for call in calls if call.kernel or call.sectors], host.most_held - before)
