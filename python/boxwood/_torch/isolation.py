"""Runs a trial in the middle of a program's call, on a thread of its own.

torch keeps its modes for each thread, so the caller's autocast, default device, tracer or fake tensors have no say in
the trial, and see nothing of it.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def run(trial: Callable[[], _Result]) -> _Result | None:
    """None if the process is exiting, or may have no more threads."""
    results: list[_Result] = []

    def on_thread() -> None:
        with torch.device("cpu"):
            results.append(trial())

    runner = threading.Thread(target=on_thread, name="boxwood trial", daemon=True)
    try:
        runner.start()
    except RuntimeError:
        return None
    runner.join()
    return results[0] if results else None
