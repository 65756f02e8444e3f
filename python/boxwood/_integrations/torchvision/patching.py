"""Sends torchvision's operators to our kernels, reversibly.

Kernels are overridden in the dispatcher, which every caller goes through, however early it was imported, scripted or
compiled: see `routing`. What torchvision writes in Python is replaced by name.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import torch
import torchvision
from torch import DispatchKey, Tensor
from torchvision.models.detection import roi_heads, transform
from torchvision.ops import poolers

from boxwood._integrations.patch import Patch, Undo, replace_attribute
from boxwood._integrations.torchvision import export, functions, overlap
from boxwood._integrations.torchvision.kernels import KERNELS
from boxwood._integrations.torchvision.masks import pasting
from boxwood._integrations.torchvision.routing import Router
from boxwood._torch import private

private.expect_patching()

_Function: TypeAlias = Callable[..., Any]
_Around: TypeAlias = Callable[[functions.IsCovered, _Function], _Function]

_handle = Patch("torchvision")

_KERNELS = {name: kernel for name, kernel in KERNELS.items() if hasattr(torch.ops.torchvision, name)}
_OPERATORS = [name for name in _KERNELS if not name.endswith("_backward")]
_WITHOUT_CPU_AUTOCAST = [
    name
    for name in _OPERATORS
    if f"_{name}_backward" in _KERNELS and not private.has_kernel(f"torchvision::{name}", "AutocastCPU")
]
# By what the handle calls it: the module and the name of a function, and what makes its replacement.
_FUNCTIONS: dict[str, tuple[ModuleType, str, _Around]] = {
    f"{module.__name__}.{name}": (module, name, around)
    for name, around, modules in [
        ("batched_nms", functions.batched_nms, [torchvision.ops, torchvision.ops.boxes]),
        ("masks_to_boxes", functions.masks_to_boxes, [torchvision.ops, torchvision.ops.boxes]),
        ("paste_masks_in_image", pasting, [roi_heads, transform]),
    ]
    for module in modules
} | {"torchvision.ops.MultiScaleRoIAlign": (poolers, "_multiscale_roi_align", functions.pyramid)}


def patch(cuda: bool) -> Patch:
    operators, rules = ", ".join(_OPERATORS), ", ".join(_WITHOUT_CPU_AUTOCAST) or "none is missing"
    steps: dict[str, Callable[[], Undo]] = {
        f"CPU kernels, with any backward: {operators}": lambda: _kernels.switch_on("cpu"),
        f"CPU autocast rules: {rules}": lambda: _autocast.switch_on("cpu"),
    }
    steps |= {name: functools.partial(_replace, *where) for name, where in _FUNCTIONS.items()}
    steps |= overlap.steps(_is_covered)
    steps |= export.steps(_replace)
    if cuda:
        steps[f"CUDA kernels, with any backward: {operators}"] = lambda: _kernels.switch_on("cuda")
        steps["CUDA roi_align under deterministic algorithms"] = lambda: _replace(
            import_module("torchvision.ops.roi_align"), "_roi_align", functions.deterministic_roi_align
        )
    return _handle._apply(steps)


def _in_float32(name: str) -> _Function:
    """An autocast rule: half types are widened, and the result gets the dtype of the features.

    Our kernels need no cast. But torchvision's meta kernels refuse mixed dtypes, and so does its backward, which runs
    if the patch is undone in between.
    """
    operator = getattr(torch.ops.torchvision, name).default
    autocast = torch.DispatchKeySet(DispatchKey.AutocastCPU)

    def widened(value: Any) -> Any:
        is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
        return value.float() if is_half else value

    def rule(input: Tensor, *rest: Any) -> Any:
        with private.excluding(autocast):
            result = operator(widened(input), *map(widened, rest))
        # A second result holds indices, which a half type would round.
        return (result[0].to(input.dtype), result[1]) if isinstance(result, tuple) else result.to(input.dtype)

    return rule


_kernels = Router("torchvision", DispatchKey.BackendSelect, _KERNELS)
_autocast = Router("torchvision", DispatchKey.AutocastCPU, {name: _in_float32(name) for name in _WITHOUT_CPU_AUTOCAST})


def _replace(module: ModuleType, name: str, around: _Around) -> Undo:
    """Replaces a function of `module` with what `around` makes of it."""
    return replace_attribute(module, name, _replacement(around, getattr(module, name)))


@functools.cache
def _replacement(around: _Around, original: _Function) -> object:
    """The same object under each of a function's names, or it could not be pickled, and after each patch."""
    replacement: Any = functools.wraps(original)(around(_is_covered, original))
    # TorchScript caches what it compiles, so ours would outlive the patch and end up in saved models.
    replacement.__prepare_scriptable__ = lambda: original
    return replacement


def _is_covered(tensor: object) -> bool:
    if torch.jit.is_scripting() or torch.jit.is_tracing():
        return False
    # Asked at each call, so that a replacement that was imported by name stops when the patch is undone.
    return isinstance(tensor, Tensor) and not tensor.is_quantized and tensor.device.type in _kernels.devices
