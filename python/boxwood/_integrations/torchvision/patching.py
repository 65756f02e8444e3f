"""Sends torchvision's operators to our kernels, reversibly.

Kernels are overridden in the dispatcher, which every caller goes through, however early it was imported, scripted or
compiled: see `routing`. What torchvision writes in Python has rows.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from boxwood._errors import InputError
from boxwood._integrations import counts
from boxwood._integrations.patch import Steps, Undo
from boxwood._integrations.replacing import devices, overrides
from boxwood._integrations.replacing.library import UNLISTED, Library
from boxwood._integrations.torchvision import export, losses, masks, overlap, pooling, suppression
from boxwood._integrations.torchvision.kernels import KERNELS
from boxwood._integrations.torchvision.routing import Router
from boxwood._torch import private, trust

private.expect_patching()

ROWS = [suppression.ROW, *pooling.ROWS, *masks.ROWS, *overlap.ROWS, *losses.ROWS, *export.ROWS]

_NAMES = [name for name in KERNELS if hasattr(torch.ops.torchvision, name)]
_OPERATORS = [name for name in _NAMES if not name.endswith("_backward")]
_DIFFERENTIABLE = [name for name in _OPERATORS if f"_{name}_backward" in _NAMES]
_WITHOUT_CPU_AUTOCAST = [
    name for name in _DIFFERENTIABLE if not private.has_kernel(f"torchvision::{name}", "AutocastCPU")
]
_HALF_TYPES = torch.float16, torch.bfloat16
_CHECK_THEIR_INPUT = ("nms", "box_iou_rotated")
"""torchvision's other kernels can read out of bounds on input that ours refuse."""


def _run_ours(name: str, *args: Any) -> tuple[Any, ...]:
    operator, reason, taken = f"torchvision::{name}", "", tuple[Any, ...]()
    if not devices.is_ours(args[0], LIBRARY.devices):
        reason = devices.reason(args[0])
    elif overrides.has_users_kernel(operator):
        reason = "the program has its own kernel"
    else:
        try:
            taken = (trust.unless_untrusted(KERNELS[name], *args),)
        except trust.Untrusted as untrusted:
            reason = untrusted.args[0]
        except InputError:
            if name not in _CHECK_THEIR_INPUT:
                raise
            reason = "boxwood raised InputError"
    counts.add(LIBRARY.name, operator, reason)
    return taken


def _kernel(name: str, keys: DispatchKeySet, *args: Any) -> tuple[Any, ...]:
    """Under `BackendSelect`, the last key before a device's own."""
    backend = keys.remove(DispatchKey.BackendSelect).highestPriorityTypeId()
    return _run_ours(name, *args) if LIBRARY.devices and backend in (DispatchKey.CPU, DispatchKey.CUDA) else ()


def _tangent(name: str, _keys: DispatchKeySet, *args: Any) -> tuple[Any, ...]:
    """torchvision's autograd kernels drop tangents without a word. Our operators record their own derivatives."""
    return _run_ours(name, *args) if LIBRARY.devices and private.in_forward_mode() else ()


def _in_float32(name: str, _keys: DispatchKeySet, input: Tensor, *rest: Any) -> tuple[Any, ...]:
    """An autocast rule: half types are widened, and the result gets the dtype of the features.

    Our kernels need no cast. But torchvision's meta kernels refuse mixed dtypes, and so does its backward, which runs
    if the patch is undone in between.
    """
    if not LIBRARY.devices:
        return ()
    with private.excluding(DispatchKeySet(DispatchKey.AutocastCPU)):
        result = getattr(torch.ops.torchvision, name).default(_widened(input), *map(_widened, rest))
    if input.dtype not in _HALF_TYPES:
        return (result,)
    # A second result holds indices, which a half type would round.
    return ((result[0].to(input.dtype), result[1]) if isinstance(result, tuple) else result.to(input.dtype),)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALF_TYPES else value


def _router(key: DispatchKey, attempt: Callable[..., tuple[Any, ...]], names: Iterable[str]) -> Router:
    return Router("torchvision", key, {name: partial(attempt, name) for name in names})


_kernels = _router(DispatchKey.BackendSelect, _kernel, _NAMES)
_autocast = _router(DispatchKey.AutocastCPU, _in_float32, _WITHOUT_CPU_AUTOCAST)
_tangents = {
    device: _router(key, _tangent, [*_DIFFERENTIABLE, *(f"_{name}_backward" for name in _DIFFERENTIABLE)])
    for device, key in {"cpu": DispatchKey.AutogradCPU, "cuda": DispatchKey.AutogradCUDA}.items()
}


def _install(*routers: Router) -> Undo:
    """They stay, and pass every call on while the patch is not in force."""
    for router in routers:
        router.install()
    return lambda: None


def _steps(device_types: tuple[str, ...]) -> Steps:
    operators, rules = ", ".join(_OPERATORS), ", ".join(_WITHOUT_CPU_AUTOCAST) or "none is missing"
    steps: Steps = {
        f"{device.upper()} kernels, with any backward: {operators}": partial(_install, _kernels, _tangents[device])
        for device in device_types
    }
    steps[f"CPU autocast rules: {rules}"] = partial(_install, _autocast)
    return steps | {f"{UNLISTED} heads": export.give_heads_their_own_forward}


LIBRARY = Library("torchvision", dict.fromkeys(row.module for row in ROWS), lambda _: ROWS, _steps)
