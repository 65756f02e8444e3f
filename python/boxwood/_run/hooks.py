"""What a process under `boxwood run` does when a library is imported, and its report."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import boxwood
from boxwood._integrations.importing import Execute
from boxwood._run import OPTIONS

_options = os.environ.get(OPTIONS, "").split()
_outcomes: dict[str, boxwood.Patch | str] = {}
"""By the name of each library's module: its patch, or why it has none."""


def import_patched(execute: Execute, module: ModuleType) -> None:
    """Runs the code of a library that `sitecustomize.py` watches, and patches it."""
    name, cuda = module.__name__, "cuda" in _options
    if name == "torchvision":
        with _mending():
            execute(module)
        _apply(name, lambda: boxwood.patch_torchvision(cuda=cuda))
    elif name == "ultralytics":
        execute(module)
        _apply(name, lambda: boxwood.patch_ultralytics(cuda=cuda))
    else:
        # This patch supplies what the library will import.
        _apply(name, boxwood.patch_mmcv)
        execute(module)


def _mending() -> AbstractContextManager[None]:
    try:
        from boxwood._integrations.torchvision import extension
    except Exception:
        return nullcontext()  # The patch will fail too, and say why.
    return extension.mended()


def _apply(name: str, patch: Callable[[], boxwood.Patch]) -> None:
    """A program that would run without boxwood must not fail for it."""
    try:
        _outcomes[name] = patch()
    except Exception as error:
        _outcomes[name] = f"{name} is left alone: {error!r}"
        print(f"boxwood run: {_outcomes[name]}", file=sys.stderr)
    if "report" in _options:
        # Workers that are started from here on would only repeat this process's report.
        os.environ[OPTIONS] = f"{os.environ.get(OPTIONS, '')} reported={name}"


def outcomes() -> dict[str, boxwood.Patch | str]:
    return {name: outcome for name, outcome in _outcomes.items() if name in sys.modules}


def _report(process: int) -> None:
    news = [str(outcome) for name, outcome in outcomes().items() if f"reported={name}" not in _options]
    if news and os.getpid() == process:
        if "cuda" not in _options and outcomes().keys() & {"torchvision", "ultralytics"}:
            news.append("CUDA tensors are left to torchvision and Ultralytics, as --cuda was not given.")
        print(f"boxwood run, process {process}:", *dict.fromkeys(news), sep="\n", file=sys.stderr)


if "report" in _options:
    atexit.register(_report, os.getpid())
