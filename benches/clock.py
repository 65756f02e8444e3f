"""The time of one call: by the wall clock on the CPU, and by device events on a GPU."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from .row import Call

Clock = Callable[[Call], tuple[float, Any]]


@cache
def _busywork() -> torch.Tensor:
    """The smallest tensor that torch splits between all its threads, so as to leave the caches alone."""
    return torch.zeros(32_768 * torch.get_num_threads(), dtype=torch.uint8)


def _on_cpu(call: Call) -> tuple[float, Any]:
    _busywork().add_(1)  # As in a model, torch's workers have just run and are still spinning.
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _on_cuda(call: Call) -> tuple[float, Any]:
    """The device starts idle, so the host's time to launch counts too."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.current_stream()
    end.record(stream)  # An event is created when first recorded, which should not be timed.
    torch.cuda.synchronize()
    start.record(stream)
    result = call()
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end) / 1e3, result


CLOCKS: dict[str, Clock] = {"cpu": _on_cpu, "cuda": _on_cuda}


def without_and_with(patch: Callable[[], AbstractContextManager[Any]], run: Call, rounds: int) -> list[list[Any]]:
    """What `run` gives in each round, unpatched and then patched. The two take turns to go first."""
    results: list[list[Any]] = [[], []]
    for nth in range(rounds):
        for patched in (True, False) if nth % 2 else (False, True):
            with patch() if patched else nullcontext():
                results[patched].append(run())
    return results
