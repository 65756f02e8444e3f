"""Every patch at once, each when its library is imported. It is what `patch_all` and `boxwood run` do."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import ModuleType

from boxwood._integrations import (
    counts,
    detectron2,
    importing,
    mmcv,
    rfdetr,
    sam,
    torchvision,
    transformers,
    ultralytics,
)
from boxwood._integrations.patch import LOCK, Patch, Steps, Undo
from boxwood._integrations.replacing.library import UNLISTED, Library, device_types

# By the name of a package, its integration. `_run/startup/sitecustomize.py` lists these names too.
_INTEGRATIONS = {
    "torchvision": torchvision,
    "ultralytics": ultralytics,
    "transformers": transformers,
    "rfdetr": rfdetr,
    "segment_anything": sam,
    "sam2": sam,
    "detectron2": detectron2,
    "mmcv": mmcv,
    "groundingdino": mmcv,
}
_IMPORT_THEIR_PACKAGE = ("torchvision", "ultralytics")
"""These patches wait for it. The others cost nothing until a function of theirs is imported."""

_releases: dict[str, dict[Library, Undo]] = {}
"""For each type of device that is asked for, what undoes this handle's share of each patch."""
_failures: dict[str, str] = {}


def _describe(steps: list[str]) -> list[str]:
    lines = [step for step in steps if not step.startswith(UNLISTED)]
    imported = [name for name in _INTEGRATIONS if name in sys.modules and name not in _failures]
    for library in dict.fromkeys(_INTEGRATIONS[name].library() for name in imported):
        lines += repr(library.handle).splitlines()
    waiting = ", ".join(name for name in _INTEGRATIONS if name not in sys.modules)
    return [*lines, *_failures.values(), *([f"Once they are imported: {waiting}"] if waiting else [])]


_handle = Patch("every library", _describe)


def patch(cuda: bool) -> Patch:
    _handle._apply(_steps(cuda))
    packages = {name.partition(".")[0] for name in sys.modules.copy()}  # A failed import leaves its parts behind.
    for name in _INTEGRATIONS:
        if name in packages or name not in _IMPORT_THEIR_PACKAGE:
            _hold(name)
    return _handle


def patch_for_good(cuda: bool) -> None:
    """For `boxwood run`, before any library is imported. No `with` block of the program's ends this."""
    _handle._hold(_steps(cuda))
    for name in _INTEGRATIONS.keys() - _IMPORT_THEIR_PACKAGE:
        _hold(name)


def _steps(cuda: bool) -> Steps:
    steps: Steps = {f"{device.upper()} tensors": partial(_ask_for, device) for device in device_types(cuda)}
    return steps | {UNLISTED: partial(importing.around_import, _INTEGRATIONS.__contains__, import_patched)}


def _ask_for(device: str) -> Undo:
    _releases[device] = {}

    def undo() -> None:
        for release in _releases.pop(device).values():
            release()

    return undo


def import_patched(execute: importing.Execute, module: ModuleType) -> None:
    """Runs the code of a package, and patches it."""
    name = module.__name__
    with _mending() if name == "torchvision" else nullcontext():
        execute(module)
    if name in _INTEGRATIONS and (library := _hold(name)):
        counts.note(library.name, counts.PATCHED)


def _mending() -> AbstractContextManager[None]:
    try:
        from boxwood._integrations.torchvision import extension
    except Exception:
        return nullcontext()  # The patch will fail too, and say why.
    return extension.mended()


def _hold(name: str) -> Library | None:
    """A program that would run without boxwood must not fail for it."""
    try:
        library: Library = _INTEGRATIONS[name].library()
        for device, releases in list(_releases.items()):
            release = library.hold(cuda=device == "cuda")
            with LOCK:  # It may be held already, or another thread may have undone this handle meanwhile.
                if _releases.get(device) is not releases or releases.setdefault(library, release) is not release:
                    release()
    except Exception as error:
        _failures[name] = f"{name} is left alone: {error!r}"
        counts.note(name, _failures[name])
        counts.tell(f"boxwood: {_failures[name]}")
        return None
    _failures.pop(name, None)
    return library
