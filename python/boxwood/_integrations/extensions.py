"""The patch of a library whose compiled extensions boxwood supplies where none is built. This imports no torch."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

from boxwood._integrations import counts
from boxwood._integrations.importing import supply
from boxwood._integrations.patch import Steps
from boxwood._integrations.replacing.library import UNLISTED, Library
from boxwood._integrations.replacing.row import Row


class WithExtensions(Library):
    """`extensions` has the name of each, and the module within `_integrations` whose `fill` makes it."""

    def __init__(
        self,
        name: str,
        modules: Collection[str],
        rows_in: Callable[[ModuleType], Iterable[Row]],
        extensions: Mapping[str, str],
    ) -> None:
        super().__init__(name, modules, rows_in, self._supply)
        self._extensions = extensions

    def _supply(self, _device_types: tuple[str, ...]) -> Steps:
        return {f"{UNLISTED} {name}": partial(supply, name, self._fill) for name in self._extensions}

    def _fill(self, module: ModuleType) -> None:
        import_module(f"{__package__}.{self._extensions[module.__name__]}").fill(module)
        counts.note(self.name, counts.PATCHED)
        counts.note(self.name, f"{module.__name__} is supplied")

    def describe(self, steps: list[str]) -> list[str]:
        return [*map(_describe_extension, self._extensions), *super().describe(steps)]


def is_supplied(module: object) -> bool:
    return _is_ours(getattr(module, "__spec__", None))


def _is_ours(spec: ModuleSpec | None) -> bool:
    return spec is not None and spec.origin == "boxwood"


def _describe_extension(name: str) -> str:
    package = name.partition(".")[0]
    if (module := sys.modules.get(name)) is not None:
        spec = getattr(module, "__spec__", None)
        if _is_ours(spec):
            return f"{name} is supplied: {', '.join(module.__all__)}"
    else:
        # `find_spec` of a dotted name would import the package.
        spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
        if spec is None:
            return f"{name} is not needed: {package} is not installed"
        if name != package:
            spec = PathFinder.find_spec(name, spec.submodule_search_locations or [])
        if spec is None or _is_ours(spec):
            return f"{name} will be supplied if it is imported"
    return f"{name} keeps its own code: one is installed" + (f", at {spec.origin}" if spec and spec.origin else "")
