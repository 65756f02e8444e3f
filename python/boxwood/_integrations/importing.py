"""Two ways into Python's import system, on which the integrations that must act at import time are built."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

from boxwood._integrations.patch import Undo

Execute: TypeAlias = Callable[[ModuleType], None]
"""Runs a module's code, or otherwise fills it."""


def supply(name: str, fill: Execute) -> Undo:
    """Makes the module `name` importable, unless a real one can be found. `fill` gives it its attributes.

    Undoing forgets the module, but code that has imported it keeps it.
    """
    finder = _Supplier(name, fill)
    sys.meta_path.append(finder)

    def undo() -> None:
        _remove(finder)
        module = sys.modules.get(name)
        if getattr(module, "__loader__", None) is finder:
            del sys.modules[name]
            package, _, attribute = name.rpartition(".")
            if getattr(sys.modules.get(package), attribute, None) is module:
                delattr(sys.modules[package], attribute)

    return undo


def imported(is_wanted: Callable[[str], bool]) -> list[ModuleType]:
    """The modules whose names are wanted. This waits for another thread that is still importing one."""
    modules = []
    for name, module in sys.modules.copy().items():
        if module is not None and is_wanted(name):
            with contextlib.suppress(Exception):  # That thread's import has failed.
                modules.append(importlib.import_module(name))
    return modules


def after_import(is_wanted: Callable[[str], bool], change: Callable[[ModuleType], None]) -> Undo:
    """From now on, `change` is applied to each module whose name is wanted, as soon as its code has run."""

    def execute_and_change(execute: Execute, module: ModuleType) -> None:
        execute(module)
        change(module)

    return around_import(is_wanted, execute_and_change)


def around_import(is_wanted: Callable[[str], bool], around: Callable[[Execute, ModuleType], None]) -> Undo:
    """From now on, `around(execute, module)` takes the place of running each module whose name is wanted."""
    finder = _Interceptor(is_wanted, around)
    sys.meta_path.insert(0, finder)
    return lambda: _remove(finder)


def _remove(finder: Any) -> None:
    with contextlib.suppress(ValueError):
        sys.meta_path.remove(finder)


class _Supplier:
    """A finder and a loader. It comes last, so that any real module wins."""

    def __init__(self, name: str, fill: Execute) -> None:
        self._name, self.exec_module = name, fill

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, origin="boxwood") if name == self._name else None

    def create_module(self, _spec: ModuleSpec) -> None:
        """Asks for an ordinary module."""


class _Interceptor:
    """A finder that lets those after it find the module, and wraps the loader that they give."""

    def __init__(self, is_wanted: Callable[[str], bool], around: Callable[[Execute, ModuleType], None]) -> None:
        self._is_wanted, self._around = is_wanted, around

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders: list[Any] = sys.meta_path.copy() if self._is_wanted(name) else []
        if self not in finders:  # Another thread may just have removed it.
            return None
        for finder in finders[finders.index(self) + 1 :]:
            spec: ModuleSpec | None = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    wrapped: Any = _Loader(spec.loader, self._around)
                    spec.loader = wrapped
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, around: Callable[[Execute, ModuleType], None]) -> None:
        self._loader, self._around = loader, around

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`, by which tools tell a package's source from a compiled one."""
        return self._loader.__class__

    def exec_module(self, module: ModuleType) -> None:
        # The module sees only its own loader, from which tools get its source and its data files.
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._around(self._loader.exec_module, module)
