"""A row's measurements with the set-up they were taken on, and the file that keeps them."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import torch

import boxwood

from .measure import Measurement, Timing
from .row import BEST_PEER
from .rows import peer_packages

TARGET_THREADS = 2
PACKAGES = {"torch", "torchvision", "numpy"}


@dataclass(frozen=True)
class Result:
    setup: str
    command: str
    by_threads: dict[int, Measurement]
    device: str

    @property
    def threads(self) -> int:
        """The thread count that is held against the targets."""
        return TARGET_THREADS if TARGET_THREADS in self.by_threads else max(self.by_threads)

    @property
    def timings(self) -> dict[str, Timing]:
        return self.by_threads[self.threads].timings

    @property
    def baseline(self) -> str | None:
        """The first peer that ran, which is the usual way to do the row's job."""
        return next((name for name, timing in self.timings.items() if timing.role == "peer"), None)

    def resolve(self, name: str, other_than: str | None = None) -> str | None:
        """The contestant that `name` stands for, if it ran."""
        if name != BEST_PEER:
            return name if name in self.timings else None
        peers = [peer for peer, timing in self.timings.items() if timing.role == "peer" and peer != other_than]
        return min(peers, key=lambda peer: self.timings[peer].seconds, default=None)


def describe_setup(device: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    packages = PACKAGES | peer_packages()
    versions = {each.name: each.version for each in metadata.distributions() if each.name in packages}
    card = f"{torch.cuda.get_device_name()} with CUDA {torch.version.cuda}; " if device == "cuda" else ""
    return card + (
        f"{models[0] if models else platform.machine()}, {os.cpu_count()} logical cores, {platform.system()}; "
        f"boxwood {boxwood.__version__} at SIMD level {boxwood.simd_level()}; Python {platform.python_version()}, "
        + ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    )


def save(path: Path, results: dict[str, Result]) -> None:
    path.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1) + "\n")


def load(path: Path) -> dict[str, Result]:
    def measurement(timings: dict[str, dict], allowed_bytes: int) -> Measurement:
        return Measurement({name: Timing(**timing) for name, timing in timings.items()}, allowed_bytes)

    def result(setup: str, command: str, by_threads: dict[str, dict], device: str) -> Result:
        return Result(
            setup, command, {int(threads): measurement(**each) for threads, each in by_threads.items()}, device
        )

    return {name: result(**each) for name, each in json.loads(path.read_text()).items()} if path.exists() else {}
