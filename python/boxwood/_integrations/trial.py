"""Decides whether another library's function is the one that a patch knows, before the patch replaces it."""

import inspect
from collections.abc import Callable
from typing import Any

import torch


def parameters(function: object) -> tuple[str, ...]:
    """Their names, or none for anything but a Python function."""
    return tuple(inspect.signature(function).parameters) if inspect.isfunction(function) else ()


def obstacle(original: Any, known: tuple[str, ...], agrees: Callable[[Any], bool]) -> str | None:
    """Why `original` keeps its own code, if it does. It must have the `known` parameters, and pass the trial."""
    if original is None:
        return "this version does not have it"
    if parameters(original) != known:
        return "its parameters are not those that boxwood knows"
    return failure(original, agrees)


def failure(original: Any, agrees: Callable[[Any], bool]) -> str | None:
    """How `original` fails the trial `agrees`, if it does. The caller's default device and autocast have no say."""
    try:
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            return None if agrees(original) else "its result on a trial input is not boxwood's"
    except Exception as error:
        return f"it raised {type(error).__name__} on a trial input"
