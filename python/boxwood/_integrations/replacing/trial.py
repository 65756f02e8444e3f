"""Compares a replacement with its original on small input, before it is trusted with a program's calls."""

import inspect
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood._integrations.replacing.row import Call, Declined, Function
from boxwood._torch import isolation

_Calls = Callable[[torch.Generator], Iterable[Call]]


class _Thread(threading.local):
    is_on_trial = False


thread = _Thread()


def failure(original: Function, forms: Sequence[Function], calls: _Calls) -> str:
    """Why our `forms` of `original` cannot stand in for it, if they cannot."""

    def run() -> str:
        thread.is_on_trial = True
        try:
            agree = all(
                _agree(_outcomes(form, original, calls), _outcomes(original, original, calls)) for form in forms
            )
        except Exception as error:
            return f"its trial raised {type(error).__name__}"
        return "" if agree else "its result on a trial input is not boxwood's"

    verdict = isolation.run(run)
    return "its trial could not be run" if verdict is None else verdict


def _outcomes(function: Function, original: Function, calls: _Calls) -> list[Any]:
    """Of each call, the result and what has become of the tensors and of `self`, which some functions write to."""
    outcomes, signature = [], inspect.signature(original)
    for call in calls(torch.Generator().manual_seed(0)):
        result = result_of(function, signature, call)
        outcomes.append([result, [value for key, value in call.items() if isinstance(value, Tensor) or key == "self"]])
    return outcomes


def result_of(function: Function, signature: inspect.Signature, call: Call) -> Any:
    """If the function takes any keywords, `call` may hold a dictionary of them under that parameter's name."""
    bound = signature.bind_partial()
    bound.arguments.update((name, call[name]) for name in signature.parameters if name in call)
    bound.apply_defaults()
    try:
        return function(*bound.args, **bound.kwargs)
    except Declined as declined:
        if len(declined.args) < 2:
            raise
        return declined.args[1]


def _agree(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    if isinstance(ours, dict):
        return _agree(list(ours.items()), list(theirs.items()))
    if isinstance(ours, np.ndarray | float):
        return _agree(torch.from_numpy(np.array(ours)), torch.from_numpy(np.array(theirs)))
    if isinstance(ours, Tensor):
        is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        return is_alike and torch.allclose(ours.double(), theirs.double(), atol=1e-4)
    return _agree(vars(ours), vars(theirs)) if hasattr(ours, "__dict__") else ours == theirs


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    """For the calls of a trial, which must leave the program's random numbers alone."""
    return torch.rand(shape, generator=generator, dtype=torch.float32)


def boxes(generator: torch.Generator, count: int) -> Tensor:
    """They lie within 22 pixels of the origin, and so overlap."""
    return 10 * uniform(generator, count, 4) + torch.tensor([0, 0, 12, 12])


def blank(kind: Any, **attributes: object) -> Any:
    """The `self` of a trial: an object with only these attributes, whose class may be hard to construct."""
    instance = object.__new__(kind)
    if isinstance(instance, torch.nn.Module):
        torch.nn.Module.__init__(instance)
    vars(instance).update(attributes)
    return instance
