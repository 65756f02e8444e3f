"""Sends torchvision's operators to our kernels, reversibly.

Kernels are overridden in the dispatcher, which every caller goes through, however early it was imported, scripted or
compiled. What torchvision writes in Python is replaced by name.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

from boxwood._errors import requiring

with requiring(
    "torchvision",
    "boxwood.patch_torchvision needs torchvision: run `pip install torchvision`. boxwood.ops works without it.",
):
    import torchvision

import torch
from torch import Tensor
from torchvision.ops import poolers

from boxwood import _arguments, ops
from boxwood._integrations.patch import Patch, Undo, replace_attribute
from boxwood._integrations.torchvision_kernels import KERNELS
from boxwood._torch import private

private.expect_patching()

_Function: TypeAlias = Callable[..., Any]

_handle = Patch("torchvision")
_covered_devices: set[str] = set()
"""Replacements look here at each call, so one that was imported by name stops when the patch is undone."""

_KERNELS = {name: kernel for name, kernel in KERNELS.items() if hasattr(torch.ops.torchvision, name)}
_OPERATORS = [name for name in _KERNELS if not name.endswith("_backward")]
_WITHOUT_CPU_AUTOCAST = [
    name
    for name in _OPERATORS
    if f"_{name}_backward" in _KERNELS and not private.has_kernel(f"torchvision::{name}", "AutocastCPU")
]


def patch(cuda: bool) -> Patch:
    cuda = _arguments.flag("cuda", cuda)
    if not _KERNELS:
        raise RuntimeError(
            f"torchvision {torchvision.__version__} has not loaded its operators, so there are none to patch. "
            f"Install the torchvision that was built for torch {torch.__version__}, or use boxwood.ops."
        )
    operators = ", ".join(_OPERATORS)
    steps: dict[str, Callable[[], Undo]] = {
        f"CPU kernels, with any backward: {operators}": lambda: _cover("cpu"),
        f"CPU autocast rules: {', '.join(_WITHOUT_CPU_AUTOCAST) or 'none is missing'}": lambda: _override(
            {name: _in_float32(name) for name in _WITHOUT_CPU_AUTOCAST}, "AutocastCPU"
        ),
        "torchvision.ops.batched_nms": lambda: _replace(_batched_nms, "batched_nms", torchvision.ops),
        "torchvision.ops.boxes.batched_nms": lambda: _replace(_batched_nms, "batched_nms", torchvision.ops.boxes),
        "torchvision.ops.MultiScaleRoIAlign": lambda: _replace(_pyramid, "_multiscale_roi_align", poolers),
    }
    if cuda:
        steps[f"CUDA kernels, with any backward: {operators}"] = lambda: _cover("cuda")
        steps["CUDA roi_align under deterministic algorithms"] = lambda: _replace(
            _deterministic_roi_align, "_roi_align", import_module("torchvision.ops.roi_align")
        )
    return _handle._apply(steps)


def _override(kernels: Mapping[str, _Function], dispatch_key: str) -> Undo:
    """The dispatcher keeps the kernels that these hide, and goes back to them when the library is destroyed."""
    library = torch.library.Library("torchvision", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in kernels.items():
                library.impl(name, kernel, dispatch_key, allow_override=True)
    except BaseException:
        private.destroy(library)
        raise
    return functools.partial(private.destroy, library)


def _cover(device: str) -> Undo:
    restore_kernels = _override(_KERNELS, device.upper())
    _covered_devices.add(device)

    def undo() -> None:
        _covered_devices.remove(device)
        restore_kernels()

    return undo


def _in_float32(name: str) -> _Function:
    """An autocast rule: half types are widened, and the result gets the dtype of the features.

    Our kernels need no cast. But torchvision's meta kernels refuse mixed dtypes, and so does its backward, which runs
    if the patch is undone in between.
    """
    operator = getattr(torch.ops.torchvision, name).default
    autocast = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)

    def widened(value: Any) -> Any:
        is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
        return value.float() if is_half else value

    def rule(input: Tensor, *rest: Any) -> Any:
        with private.excluding(autocast):
            result = operator(widened(input), *map(widened, rest))
        # A second result holds indices, which a half type would round.
        return (result[0].to(input.dtype), result[1]) if isinstance(result, tuple) else result.to(input.dtype)

    return rule


def _replace(around: Callable[[_Function], _Function], name: str, module: ModuleType) -> Undo:
    """Replaces a function of `module` with what `around` makes of it."""
    original = getattr(module, name)
    replacement: Any = functools.wraps(original)(around(original))
    # TorchScript caches what it compiles, so ours would outlive the patch and end up in saved models.
    replacement.__prepare_scriptable__ = lambda: original
    return replace_attribute(module, name, replacement)


def _is_covered(tensor: object) -> bool:
    if torch.jit.is_scripting() or torch.jit.is_tracing():
        return False
    return isinstance(tensor, Tensor) and tensor.device.type in _covered_devices and not tensor.is_quantized


def _batched_nms(original: _Function) -> _Function:
    def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
        # torchvision also takes `torch.tensor([])` for no boxes, and labels on another device.
        if _is_covered(boxes) and boxes.ndim == 2:
            labels = idxs.to(boxes.device) if isinstance(idxs, Tensor) else idxs
            return ops.batched_nms(boxes, scores, labels, iou_threshold)
        return original(boxes, scores, idxs, iou_threshold)

    return batched_nms


def _is_standard(mapper: Any, scales: list[float]) -> bool:
    """Whether levels are chosen by the rule that our operator has built in, over the whole pyramid."""
    return bool(
        type(mapper) is poolers.LevelMapper
        and mapper.eps == 1e-6
        and (2.0**-mapper.k_min, 2.0**-mapper.k_max) == (scales[0], scales[-1])
    )


def _pyramid(original: _Function) -> _Function:
    def multiscale_roi_align(
        x_filtered: list[Tensor],
        boxes: list[Tensor],
        output_size: list[int],
        sampling_ratio: int,
        scales: list[float] | None,
        mapper: Any,
    ) -> Any:
        if x_filtered and scales and _is_covered(x_filtered[0]) and _is_standard(mapper, scales):
            return ops.multi_scale_roi_align(
                x_filtered, boxes, output_size, scales, sampling_ratio, False, mapper.s0, mapper.lvl0
            ).contiguous()
        return original(x_filtered, boxes, output_size, sampling_ratio, scales, mapper)

    return multiscale_roi_align


def _deterministic_roi_align(original: _Function) -> _Function:
    """To be repeatable on a GPU, torchvision leaves the dispatcher for a Python version. Our kernels already are."""

    def roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *sampling: Any) -> Any:
        if _is_covered(input):
            return ops.roi_align(input, rois, (rows, columns), scale, *sampling).contiguous()
        return original(input, rois, scale, rows, columns, *sampling)

    return roi_align
