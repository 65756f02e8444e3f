"""Whether an operator's kernels may run on a card. They earn that on a trial, when they are first used there."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from boxwood._torch import isolation

_passed: set[tuple[str, int, torch.dtype]] = set()
"""By operator, card and dtype, since each dtype has kernels of its own."""
_failed: dict[tuple[str, int], str] = {}
"""By operator and card, the reason."""
_waivers: list[None] = []


class _Thread(threading.local):
    is_on_trial = False
    can_decline = False


_thread = _Thread()


class Untrusted(Exception):
    """Only `unless_untrusted` lets an operator raise this."""


def allows(name: str, tensor: Tensor, may_try: bool) -> bool:
    """For a registered operator, and its first tensor. Without `may_try`, one that is untried is allowed."""
    operator, card = name.removesuffix("_backward").removesuffix("_with_argmax"), tensor.get_device()
    dtype = tensor.dtype if tensor.is_floating_point() else torch.float32
    if _waivers or _thread.is_on_trial:
        return True
    if (operator, card) not in _failed and (
        (operator, card, dtype) in _passed or not may_try or _passes(operator, card, dtype)
    ):
        return True
    if _thread.can_decline:
        raise Untrusted(f"boxwood's {operator} has not passed its trial on cuda:{card}")
    return False


def _passes(operator: str, card: int, dtype: torch.dtype) -> bool:
    """If the trial cannot run now, the next call asks again. Two threads may both run it, as no lock is taken."""
    # A trial waits for the GPU, which would break the capture of a graph.
    if torch.cuda.is_current_stream_capturing():
        return False
    reason = isolation.run(lambda: _failure(operator, card, dtype))
    if reason == "":
        _passed.add((operator, card, dtype))
    elif reason is not None and (operator, card) not in _failed:
        _failed[operator, card] = reason
        # Not `warnings.warn`, which a program may have turned into an error.
        logging.getLogger("boxwood").warning(
            "boxwood: %s does without its kernels on cuda:%d from now on, because %s", operator, card, reason
        )
    return reason == ""


def _failure(operator: str, card: int, dtype: torch.dtype) -> str | None:
    from boxwood._check import first_use  # It calls the operators, which import this file.

    _thread.is_on_trial = True
    try:
        with torch.cuda.device(card):
            return first_use.failure(operator, f"cuda:{card}", dtype)
    except torch.OutOfMemoryError:
        return None
    except Exception as error:
        return f"its trial raised {type(error).__name__}: {error}"


def unless_untrusted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` for a patch, whose original is faster than the way of an operator without its kernels."""
    before, _thread.can_decline = _thread.can_decline, True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.can_decline = before


@contextmanager
def waived() -> Iterator[None]:
    """For checks of the kernels themselves. It holds on every thread, as autograd has one of its own for a card."""
    _waivers.append(None)
    try:
        yield
    finally:
        _waivers.pop()
