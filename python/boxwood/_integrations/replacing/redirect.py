"""Gives a Python function another body, and leaves it the same object.

A new function under the old name would miss whoever has imported or stored the old one, would keep that from being
pickled, and would fail a program that compares the two. The new body has the parameters, the file and the first line
of the old. So `inspect` and TorchScript, which read the source, still see the original.
"""

import inspect
import itertools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

_numbers = itertools.count()


class Redirect:
    """While it is on, a call of `function` goes first to `attempt`. That gives `(result,)`, or `()` to pass it on."""

    def __init__(self, function: FunctionType, attempt: Callable[..., tuple[Any, ...]]) -> None:
        self.attempt, self.original = attempt, copy_of(function, function.__globals__)
        # It stays there, since another thread may be inside the body when that is taken away.
        name = f"_boxwood_{next(_numbers)}"
        function.__globals__[name] = self
        self._function, self._body = function, _body(self.original, name)

    def switch(self, on: bool) -> None:
        # What someone else has put there since is theirs to remove.
        if self._function.__code__ is (self.original.__code__ if on else self._body):
            self._function.__code__ = self._body if on else self.original.__code__


def copy_of(function: FunctionType, namespace: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return copy


def _body(original: FunctionType, redirect: str) -> CodeType:
    """Defaults belong to the function and not to its code, so each call comes through here with every argument."""
    old = original.__code__
    bare = [
        each.replace(default=each.empty, annotation=each.empty)
        for each in inspect.signature(original).parameters.values()
    ]
    arguments = ", ".join(f"{each}={each}" if each.kind is each.KEYWORD_ONLY else str(each) for each in bare)
    # Code can only be exchanged for code with as many free variables.
    free = "".join(f"nonlocal {name}; " for name in old.co_freevars)
    source = (
        f"def outer({', '.join(old.co_freevars)}):\n"
        f" def body{inspect.Signature(bare)}: {free}_taken = {redirect}.attempt({arguments}); "
        f"return _taken[0] if _taken else {redirect}.original({arguments})"
    )
    new = _inner_code(_inner_code(compile(source, old.co_filename, "exec")))
    same = {name: getattr(old, name) for name in ("co_name", "co_qualname", "co_firstlineno") if hasattr(old, name)}
    return new.replace(**same)


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))
