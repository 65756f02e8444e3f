"""Supplies the compiled extensions of mmcv and of deformable attention to programs that have none.

Nothing here imports torch or mmcv. The other files of this folder are imported when a program asks for what they hold.
"""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

from boxwood._integrations.importing import after_import, supply
from boxwood._integrations.patch import LOCK, Patch, Undo, no_change, replace_attribute

# Each extension, and the file here whose `fill` makes it.
_EXTENSIONS = {"mmcv._ext": "extension", "MultiScaleDeformableAttention": "attention", "groundingdino._C": "attention"}

# These modules call their extension only on a GPU, and a slow function of this name elsewhere.
_FALLBACK = "multi_scale_deformable_attn_pytorch"
_WITH_FALLBACK = ["mmcv.ops.multi_scale_deform_attn", "groundingdino.models.GroundingDINO.ms_deform_attn"]

_obstacles: dict[str, str | None] = {}
"""For each of those that has been imported, why it keeps its function, if it does."""


class _Handle(Patch):
    """What the patch comes to depends on later imports, so it is described when it is printed."""

    def __repr__(self) -> str:
        with LOCK:
            if not self._undos:
                return super().__repr__()
        lines = [*map(_describe_extension, _EXTENSIONS), *map(_describe_fallback, list(_obstacles))]
        return "\n  ".join([f"boxwood patch of {self._target}:", *lines])


_handle = _Handle("mmcv")


def patch() -> Patch:
    steps: dict[str, Callable[[], Undo]] = {}
    for name, source in _EXTENSIONS.items():
        steps[name] = functools.partial(supply, name, functools.partial(_fill, source))
    for name in _WITH_FALLBACK:
        steps[name] = functools.partial(after_import, name, _replace_fallback)
    steps["diff_iou_rotated_2d"] = functools.partial(after_import, "mmcv.ops.diff_iou_rotated", _replace_rotated_iou)
    return _handle._apply(steps)


def _fill(source: str, module: ModuleType) -> None:
    import_module(f"{__name__}.{source}").fill(module)


def _is_ours(spec: ModuleSpec | None) -> bool:
    return spec is not None and spec.origin == "boxwood"


def _replace_fallback(module: ModuleType) -> Undo:
    try:
        from boxwood._integrations.mmcv import cpu_attention
    except Exception as error:
        # A compiled mmcv often sits on a torch that is too old for us, and must go on working.
        _obstacles[module.__name__] = f"boxwood's operators do not load: {error!r}"
        return no_change()

    original = getattr(module, _FALLBACK, None)
    _obstacles[module.__name__] = obstacle = cpu_attention.obstacle(original)
    restore = None if obstacle else replace_attribute(module, _FALLBACK, cpu_attention.replacement(original))

    def undo() -> None:
        _obstacles.pop(module.__name__, None)
        if restore is not None:
            restore()

    return undo


def _replace_rotated_iou(module: ModuleType) -> Undo:
    """mmcv's function needs a kernel that we lack. Ours is part of the extension, and so stays as long as that does."""
    if _is_ours(getattr(getattr(module, "ext_module", None), "__spec__", None)):
        from boxwood._integrations.mmcv.overlap import diff_iou_rotated_2d

        vars(module).update(diff_iou_rotated_2d=diff_iou_rotated_2d)
    return no_change()


def _describe_extension(name: str) -> str:
    package = name.partition(".")[0]
    if (module := sys.modules.get(name)) is not None:
        spec = getattr(module, "__spec__", None)
        if _is_ours(spec):
            return f"{name} is supplied: {', '.join(module.__all__)}"
    else:
        # `find_spec` of a dotted name would import the package.
        spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
        if spec is None:
            return f"{name} is not needed: {package} is not installed"
        if name != package:
            spec = PathFinder.find_spec(name, spec.submodule_search_locations or [])
        if spec is None or _is_ours(spec):
            return f"{name} will be supplied if it is imported"
    return f"{name} keeps its own code: one is installed" + (f", at {spec.origin}" if spec and spec.origin else "")


def _describe_fallback(name: str) -> str:
    if obstacle := _obstacles.get(name):
        return f"{name}.{_FALLBACK} keeps its own code: {obstacle}"
    return f"{name}.{_FALLBACK} is replaced for CPU tensors"
