"""Notices when a program has put its own code in the place of a helper that a replacement would bypass."""

import inspect
import sys
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from boxwood._integrations.replacing.row import Row
from boxwood._torch import private

_DECORATING_PACKAGES = ("torch", "mmengine")
"""Libraries wrap their own functions with the decorators of these."""
_ALIASES = {"F": torch.nn.functional, "nn": torch.nn, "torch": torch}
"""The modules that libraries call into, by the global names that they give them."""


class Helper:
    """One of the `bypasses` of a row."""

    def __init__(self, where: str, row: Row) -> None:
        self._from_self = where.split(".")[1:] if where.startswith("self.") else []
        if self._from_self:
            where = row.where.rpartition(".")[0] + where.removeprefix("self")
        module, _, path = where.rpartition(":")
        self._module, self._path = module or row.module, path.split(".")
        self.name = f"{self._module}.{path}"
        self._trusted: object = None
        self._is_opaque = False
        self._inner: FunctionType | None = None
        """The trusted function inside any decorators. What follows is how it was when it was first seen."""
        self._code: object = None
        self._defaults: object = None
        self.is_overridden(())

    def _current(self, args: tuple[Any, ...]) -> object:
        """None if this version does not have it, or if its module is not imported."""
        if self._from_self and args:
            method = args[0]
            for name in self._from_self:
                method = getattr(method, name, None)
            return getattr(method, "__func__", method)
        found: object = sys.modules.get(self._module)
        for name in self._path:
            found = getattr(found, name, None)
        return found.__func__ if isinstance(found, MethodType) else found

    def is_overridden(self, args: tuple[Any, ...]) -> bool:
        """It is asked at each call, since a program may do that before the patch, after it, or for a while."""
        if self._is_opaque and is_dynamo_compiling():
            return False
        found = self._current(args)
        if found is None or (found is self._trusted and is_dynamo_compiling()):
            return False
        if found is not self._trusted or (self._inner is not None and self._inner.__code__ is not self._code):
            if not _is_defined_in(self._module.partition(".")[0], self._path[-1], found):
                return True
            self._trust(found)
        inner = self._inner
        return inner is not None and (inner.__defaults__ is not self._defaults or exchanged_module(inner) is not None)

    def _trust(self, found: Any) -> None:
        inner = inspect.unwrap(found) if isinstance(found, FunctionType) else None
        if inner is not None:
            self._code = inner.__code__
            if inner is not self._inner:
                self._defaults = inner.__defaults__
        self._inner, self._trusted = inner, found
        # Compilers cannot compare some wrappers and builtins, nor the `apply` of an `autograd.Function`.
        self._is_opaque = inner is not found or self._path[-1] == "apply"


def _is_defined_in(package: str, name: str, function: object) -> bool:
    """Or in torch, as what a class inherits is.

    Names and attributes can be copied onto a wrapper, but its code and its globals give it away.
    """
    if isinstance(function, BuiltinFunctionType):
        return function.__name__ == name
    while isinstance(function, FunctionType):
        home = function.__globals__.get("__name__", "").partition(".")[0]
        if not hasattr(function, "__wrapped__"):
            code, file = function.__code__, function.__globals__.get("__file__", "")
            is_own_code = code.co_name == name and PurePath(code.co_filename).stem == PurePath(file).stem
            return home in (package, "torch") and is_own_code
        if home != package and home not in _DECORATING_PACKAGES:
            return False
        function = function.__wrapped__
    return False


def exchanged_module(function: FunctionType) -> str | None:
    """The name of a global, such as `F`, that no longer leads `function` to torch."""
    for alias, module in _ALIASES.items():
        if function.__globals__.get(alias, module) is not module and alias in function.__code__.co_names:
            return alias
    return None


def has_users_kernel(operator: str) -> bool:
    """Libraries register their kernels from C++, so one from Python is the program's."""
    stem = operator.replace("::", "/")
    return f"{stem}/CPU" in private.python_kernels or f"{stem}/CUDA" in private.python_kernels


def has_users_operator(operator: str) -> bool:
    """Whether something else stands under its name in `torch.ops`. An operator prints as that name."""
    namespace, _, name = operator.partition("::")
    found = vars(getattr(torch.ops, namespace)).get(name)
    return found is not None and str(found) != f"{namespace}.{name}"


def has_users_mode() -> bool:
    """Whether a `TorchFunctionMode` is in force, other than ours or that of a default device."""
    if not torch.overrides.has_torch_function((None,)):
        return False
    try:
        # A checkpoint runs its code again in backward, without the mode, and both runs must save the same tensors.
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            pass
    except RuntimeError:
        return False
    try:
        return torch.overrides.handle_torch_function(_meets_only_devices, ()) is not True
    except Exception:
        return True


def _meets_only_devices() -> bool:
    """torch has no public list of modes. But it hands a function to each in turn, which calls it."""
    frame = inspect.currentframe()
    caller = frame and frame.f_back and frame.f_back.f_globals.get("__name__")
    del frame  # Or it would hold itself, and the callers' tensors, until a collection.
    return caller in ("torch.utils._device", "boxwood._integrations.deferred.rows") and not has_users_mode()
