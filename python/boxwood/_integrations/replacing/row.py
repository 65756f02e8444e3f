"""The declaration of a replacement."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Function: TypeAlias = Callable[..., Any]
Call: TypeAlias = Mapping[str, Any]
"""Arguments, by name."""
Condition: TypeAlias = Literal["autocast", "gradients", "torch.compile", "torch.func"]


class Declined(Exception):
    """Raised by a replacement to leave a call to the original. The message ends the phrase "passed on because".

    If the replacement has run the original itself, the result follows the message.
    """


@dataclass(frozen=True)
class ForExport:
    """A form of the function for the calls that the original could not export. It uses none of boxwood's operators."""

    form: Function
    is_needed: Callable[..., bool]
    """Takes the arguments of the call."""


@dataclass(frozen=True)
class Row:
    where: str
    """As `module:function` or `module:Class.method`, in the module that defines it."""
    ours: Function | None
    """It has the parameters of the original, by the same names unless they are positional-only or `*args`.

    Without it, only exports are affected.
    """
    trial: Callable[[Any], Iterable[Call]] | None
    """From a `torch.Generator` to small calls on which ours must agree with the original, if those can be compared.

    A call may hold names that the original does not have, so that it serves several copies of a function.
    """
    bypasses: tuple[str, ...] = ()
    """The helpers that the original calls and ours does not.

    Each is a name in the same module, `module:name`, `self.method`, `self.part.method`, or a registered operator as
    `namespace::name`.
    """
    works_with: tuple[Condition, ...] = ()
    """Under any other of these conditions, the original runs. `torch.func` includes forward-mode differentiation."""
    applies: Callable[..., bool] | None = None
    """Takes the arguments of a call. If it says no, the call is none of this row's business, and is not counted."""
    for_export: ForExport | None = None
    takes_original: bool = False
    """Whether ours, and the form for export, get the original function as an extra first argument."""
    completes_extension: bool = False
    """The original rests on an extension that boxwood supplies. So ours takes every device, and outlasts the patch."""
    reads: Callable[..., Iterable[Any]] | None = None
    """From the arguments to the tensors that decide whether a call is ours, if those are not the arguments."""
    ends_on_host: Callable[..., bool] | None = None
    """Takes the arguments, and says whether the masks go to the host anyway. CUDA tensors are then ours unasked."""
    runs_once: bool = False
    """Ours calls the original, which changes things. So an error reaches the program, and nothing is tried again."""

    @property
    def forms(self) -> list[Function]:
        return [form for form in (self.ours, self.for_export.form if self.for_export else None) if form]

    @property
    def module(self) -> str:
        return self.where.partition(":")[0]

    @property
    def name(self) -> str:
        return self.where.replace(":", ".")


def parameters(function: Any) -> tuple[str, ...]:
    """The named ones of a Python function's own code. Unlike a signature, they are not copied onto a wrapper."""
    code = function.__code__
    names: tuple[str, ...] = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names


def takes_the_parameters(form: Any, skipped: int, function: Any) -> bool:
    """Whether `form`, after the `skipped` ones, has those of `function`."""
    code, ours, theirs = form.__code__, parameters(form)[skipped:], parameters(function)
    if code.co_flags & inspect.CO_VARARGS and not ours:
        return True
    return len(ours) == len(theirs) if code.co_posonlyargcount == code.co_argcount else ours == theirs
