"""Supplies the compiled extensions of mmcv and of deformable attention to programs that have none.

Nothing here imports torch or mmcv. The other files of this folder are imported when a program asks for what they hold.
"""

import functools
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType

from boxwood._integrations import counts
from boxwood._integrations.importing import supply
from boxwood._integrations.patch import Steps
from boxwood._integrations.replacing.library import UNLISTED, Library
from boxwood._integrations.replacing.row import Row

# Each extension, and the file here whose `fill` makes it.
_EXTENSIONS = {"mmcv._ext": "extension", "MultiScaleDeformableAttention": "attention", "groundingdino._C": "attention"}

# These modules call their extension only on a GPU, and a slow function elsewhere.
WITH_FALLBACK = ["mmcv.ops.multi_scale_deform_attn", "groundingdino.models.GroundingDINO.ms_deform_attn"]
# These have faults of their own on top of the extension.
_WITH_FAULTS = ["mmcv.ops.nms", "mmcv.ops.deform_conv", "mmcv.ops.diff_iou_rotated"]


class _Mmcv(Library):
    def describe(self, steps: list[str]) -> list[str]:
        return [*map(_describe_extension, _EXTENSIONS), *super().describe(steps)]


def _steps(_device_types: tuple[str, ...]) -> Steps:
    return {f"{UNLISTED} {name}": functools.partial(supply, name, _fill) for name in _EXTENSIONS}


def _fill(module: ModuleType) -> None:
    import_module(f"{__name__}.{_EXTENSIONS[module.__name__]}").fill(module)
    counts.note(_LIBRARY.name, counts.PATCHED)
    counts.note(_LIBRARY.name, f"{module.__name__} is supplied")


def _rows_in(module: ModuleType) -> list[Row]:
    if module.__name__ in _WITH_FAULTS and not _is_ours(getattr(getattr(module, "ext_module", None), "__spec__", None)):
        counts.note(_LIBRARY.name, "mmcv._ext keeps its own code: one is installed")
        return []
    from boxwood._integrations.mmcv.rows import ROWS

    return ROWS


_LIBRARY = _Mmcv("mmcv", [*WITH_FALLBACK, *_WITH_FAULTS], _rows_in, _steps)


def library() -> Library:
    return _LIBRARY


def _is_ours(spec: ModuleSpec | None) -> bool:
    return spec is not None and spec.origin == "boxwood"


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
