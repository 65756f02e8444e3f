"""Sends Ultralytics' post-processing to our operators, reversibly.

Each replacement has the name and the parameters of the function that it replaces, and returns `None` for a call that it
leaves to that function. It is put in place only if the two agree on a small input.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, TypeAlias

import torch
from torch import Tensor

from boxwood._errors import InputError
from boxwood._integrations import trial
from boxwood._integrations.patch import Patch, Undo, no_change
from boxwood._integrations.ultralytics import masks, overlap, suppression

_Function: TypeAlias = Callable[..., Any]
_Trials: TypeAlias = Callable[[torch.Generator], Iterable[Mapping[str, Any]]]

# The module that defines each function, its replacement, and the calls on which they are compared.
_REPLACEMENTS: list[tuple[str, _Function, _Trials]] = [
    ("ultralytics.utils.nms", suppression.non_max_suppression, suppression.trials),
    ("ultralytics.utils.ops", masks.process_mask, masks.trials),
    ("ultralytics.utils.ops", masks.process_mask_native, masks.native_trials),
    ("ultralytics.utils.metrics", overlap.box_iou, overlap.box_trials),
    ("ultralytics.utils.metrics", overlap.batch_probiou, overlap.rotated_trials),
    ("ultralytics.utils.metrics", overlap.mask_iou, overlap.mask_trials),
]

_handle = Patch("Ultralytics")
_devices: set[str] = set()
"""Replacements look here at each call, so one that was imported by name stops when the patch is undone."""


def patch(cuda: bool) -> Patch:
    devices = ["cpu", "cuda"] if cuda else ["cpu"]
    steps: dict[str, Callable[[], Undo]] = {
        f"{device.upper()} tensors": functools.partial(_cover, device) for device in devices
    }
    # Not under the patches' lock: these import, and another thread's import may be waiting for that lock.
    for module, ours, trials in _REPLACEMENTS:
        name, current = f"{module}.{ours.__name__}", _find(module, ours.__name__)
        original = getattr(current, "_boxwood_original", current)
        if obstacle := _obstacle(original, ours, trials):
            steps[f"{name} keeps its own code: {obstacle}"] = no_change
        else:
            steps[name] = functools.partial(_replace, original, ours)
    return _handle._apply(steps)


def _find(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name, None)
    except ModuleNotFoundError:
        return None


def _cover(device: str) -> Undo:
    _devices.add(device)
    return functools.partial(_devices.discard, device)


def _replace(original: _Function, ours: _Function) -> Undo:
    replacement = _replacement(original, ours)
    _rebind(ours.__name__, original, replacement)
    return functools.partial(_rebind, ours.__name__, replacement, original)


def _rebind(name: str, old: _Function, new: _Function) -> None:
    """Several of Ultralytics' modules import these functions by name."""
    for module_name, module in sys.modules.copy().items():
        if module_name.startswith("ultralytics.") and getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


@functools.cache
def _replacement(original: _Function, ours: _Function) -> _Function:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        # An exported model must not come to depend on boxwood.
        if _devices and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            arguments = _with_defaults(signature, args, kwargs)
            if _is_covered(arguments.values()):
                try:
                    if (result := ours(**arguments)) is not None:
                        return result
                except InputError:
                    pass  # Ultralytics' own code says what is wrong, or takes more than ours.
        return original(*args, **kwargs)

    vars(replacement).update(_boxwood_original=original, __prepare_scriptable__=lambda: original)
    return replacement


def _with_defaults(signature: inspect.Signature, args: Iterable[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _is_covered(arguments: Iterable[Any]) -> bool:
    # Of a model's output, only the first part is the prediction.
    values = [value[0] if isinstance(value, list | tuple) and value else value for value in arguments]
    tensors = [value for value in values if isinstance(value, Tensor)]
    wants_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    are_plain = all(type(tensor) is Tensor and tensor.device.type in _devices for tensor in tensors)
    return bool(tensors) and are_plain and not wants_gradient


@functools.cache
def _obstacle(original: _Function | None, ours: _Function, trials: _Trials) -> str | None:
    def agrees(theirs: _Function) -> bool:
        signature, calls = inspect.signature(theirs), trials(torch.Generator().manual_seed(0))
        return all(_agree(ours(**_with_defaults(signature, (), call)), theirs(**call)) for call in calls)

    return trial.obstacle(original, trial.parameters(ours), agrees)


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return is_alike and torch.allclose(ours.float(), theirs.float(), atol=1e-4)
