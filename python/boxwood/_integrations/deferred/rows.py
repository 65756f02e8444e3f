"""Replacements that run the original, and put off its resizing."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from boxwood._integrations.deferred import tensors
from boxwood._integrations.deferred.tensors import Deferred, Resized
from boxwood._integrations.replacing.row import Call, Declined, Function, Row
from boxwood._torch.nesting import flatten

INTERPOLATE = "torch.nn.functional:interpolate"


class _Thread(threading.local):
    is_nested = False
    """Whether a replaced function further up can go on with a result that is still put off."""


_thread = _Thread()


class _Deferring(TorchFunctionMode):
    """It must not be in force around a network, which it would slow down or have compiled again."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "interpolate" and type(args[0]) is Tensor and args[0].ndim == 4:
            # A GPU's own `interpolate` is the fastest way to dense masks there.
            is_worthwhile = args[0].is_cpu or tensors.thread.wants_runs
            if is_worthwhile and (resized := Resized.of(args[0])._on_interpolate(**kwargs)) is not None:
                return resized
        return func(*args, **(kwargs or {}))


def _settled(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_settled, value))
    if type(value) is dict:
        return {key: _settled(item) for key, item in value.items()}
    return tensors.computed(value)


def _within(call: Callable[[], Any], wants_runs: bool = False) -> Any:
    """The outermost of these calls hands the program plain tensors."""
    before, deferred = (_thread.is_nested, tensors.thread.wants_runs), tensors.thread.deferred
    _thread.is_nested, tensors.thread.wants_runs = True, wants_runs or before[1]
    try:
        result = call()
    finally:
        _thread.is_nested, tensors.thread.wants_runs = before
    if not (before[0] or wants_runs):
        result = _settled(result)
    if tensors.thread.deferred <= deferred:
        raise Declined("its masks are needed as floats, or are not float32", result)
    return result


def resize_late(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    def call() -> Any:
        with _Deferring():
            return original(*args, **kwargs)

    return _within(call)


def _call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _within(partial(original, *args, **kwargs))


def _call_for_runs(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _within(partial(original, *args, **kwargs), wants_runs=True)


def tensors_in(*args: Any, **kwargs: Any) -> Iterator[Any]:
    """The arguments, and what they hold, as a model's outputs do. What is put off is judged by its source."""
    for argument in flatten([*args, *kwargs.values()]):
        is_holder = hasattr(argument, "__dict__") and not isinstance(argument, Tensor)
        held = argument if isinstance(argument, Mapping) else vars(argument) if is_holder else {"": argument}
        yield from (value.source if isinstance(value, Deferred) else value for value in held.values())


def nothing(*_args: Any, **_kwargs: Any) -> tuple[()]:
    return ()


def runs_are_wanted(*_args: Any, **_kwargs: Any) -> bool:
    return tensors.thread.wants_runs


def resizing(
    where: str, trial: Callable[[Any], Iterable[Call]], ours: Function = resize_late, bypasses: tuple[str, ...] = ()
) -> Row:
    """For a function that resizes masks, and runs no network."""
    return Row(
        where,
        ours,
        trial,
        (INTERPOLATE, *bypasses),
        ("autocast", "gradients"),
        takes_original=True,
        reads=tensors_in,
        ends_on_host=runs_are_wanted,
    )


def caller(where: str, callees: tuple[str, ...], wants_runs: bool = False, applies: Function | None = None) -> Row:
    """For a function that hands masks from one replaced function to others, or compares them itself.

    It needs no trial, since each of those has its own. Code of the program's in place of one of the `callees` would be
    handed a tensor of ours, so they count as bypassed.
    """
    ours = _call_for_runs if wants_runs else _call
    return Row(where, ours, None, callees, applies=applies, takes_original=True, reads=nothing, runs_once=True)
