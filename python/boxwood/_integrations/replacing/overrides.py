"""Notices when a program has put its own code in the place of a helper that a replacement would bypass."""

import sys
from types import FunctionType
from typing import Any

from torch.compiler import is_dynamo_compiling

from boxwood._integrations.replacing.row import Row
from boxwood._torch import private

_DECORATING_PACKAGES = ("torch", "mmengine")
"""Libraries wrap their own functions with the decorators of these."""


class Helper:
    """One of the `bypasses` of a row."""

    def __init__(self, where: str, row: Row) -> None:
        self._is_method = where.startswith("self.")
        if self._is_method:
            where = row.where.rpartition(".")[0] + where.removeprefix("self")
        module, _, path = where.rpartition(":")
        self._module, self._path = module or row.module, path.split(".")
        self.name = f"{self._module}.{path}"
        self._trusted: object = None
        self._is_decorated = False

    def _current(self, args: tuple[Any, ...]) -> object:
        """None if this version does not have it, or if its module is not imported."""
        if self._is_method and args:
            method = getattr(args[0], self._path[-1], None)
            return getattr(method, "__func__", method)
        found: object = sys.modules.get(self._module)
        for name in self._path:
            found = getattr(found, name, None)
        return found

    def is_overridden(self, args: tuple[Any, ...]) -> bool:
        """It is asked at each call, since a program may do that before the patch, after it, or for a while."""
        if self._is_decorated and is_dynamo_compiling():  # Older compilers cannot compare some wrappers.
            return False
        found = self._current(args)
        if found is self._trusted or found is None:
            return False
        if not _is_defined_in(self._module.partition(".")[0], self._path[-1], found):
            return True
        self._trusted, self._is_decorated = found, hasattr(found, "__wrapped__")
        return False


def _is_defined_in(package: str, name: str, function: object) -> bool:
    """Names and attributes can be copied onto a wrapper, but its code and its globals give it away."""
    while isinstance(function, FunctionType):
        home = function.__globals__.get("__name__", "").partition(".")[0]
        if not hasattr(function, "__wrapped__"):
            return bool(home == package and function.__code__.co_name == name)
        if home != package and home not in _DECORATING_PACKAGES:
            return False
        function = function.__wrapped__
    return False


def has_users_kernel(operator: str) -> bool:
    """Libraries register their kernels from C++, so one from Python is the program's."""
    stem = operator.replace("::", "/")
    return f"{stem}/CPU" in private.python_kernels or f"{stem}/CUDA" in private.python_kernels
