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
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torchvision.models.detection import roi_heads, transform
from torchvision.ops import poolers

from boxwood import ops
from boxwood._errors import InputError
from boxwood._integrations.patch import Patch, Undo, replace_attribute
from boxwood._integrations.torchvision import export, overlap
from boxwood._integrations.torchvision.kernels import KERNELS
from boxwood._integrations.torchvision.masks import pasting
from boxwood._integrations.torchvision.routing import Router
from boxwood._torch import private

private.expect_patching()

_Function: TypeAlias = Callable[..., Any]

_handle = Patch("torchvision")

_KERNELS = {name: kernel for name, kernel in KERNELS.items() if hasattr(torch.ops.torchvision, name)}
_OPERATORS = [name for name in _KERNELS if not name.endswith("_backward")]
_WITHOUT_CPU_AUTOCAST = [
    name
    for name in _OPERATORS
    if f"_{name}_backward" in _KERNELS and not private.has_kernel(f"torchvision::{name}", "AutocastCPU")
]


def patch(cuda: bool) -> Patch:
    operators, rules = ", ".join(_OPERATORS), ", ".join(_WITHOUT_CPU_AUTOCAST) or "none is missing"
    steps: dict[str, Callable[[], Undo]] = {
        f"CPU kernels, with any backward: {operators}": lambda: _kernels.switch_on("cpu"),
        f"CPU autocast rules: {rules}": lambda: _autocast.switch_on("cpu"),
        "torchvision.ops.batched_nms": lambda: _replace(_batched_nms, "batched_nms", torchvision.ops),
        "torchvision.ops.boxes.batched_nms": lambda: _replace(_batched_nms, "batched_nms", torchvision.ops.boxes),
        "torchvision.ops.masks_to_boxes": lambda: _replace(_masks_to_boxes, "masks_to_boxes", torchvision.ops),
        "torchvision.ops.boxes.masks_to_boxes": lambda: _replace(
            _masks_to_boxes, "masks_to_boxes", torchvision.ops.boxes
        ),
        "torchvision.ops.MultiScaleRoIAlign": lambda: _replace(_pyramid, "_multiscale_roi_align", poolers),
    }
    for module in (roi_heads, transform):  # The second imports it by name.
        steps[f"{module.__name__}.paste_masks_in_image"] = functools.partial(
            _replace, functools.partial(pasting, _is_covered), "paste_masks_in_image", module
        )
    steps |= overlap.steps(_is_covered)
    steps |= export.steps(_replace)
    if cuda:
        steps[f"CUDA kernels, with any backward: {operators}"] = lambda: _kernels.switch_on("cuda")
        steps["CUDA roi_align under deterministic algorithms"] = lambda: _replace(
            _deterministic_roi_align, "_roi_align", import_module("torchvision.ops.roi_align")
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


def _replace(around: Callable[[_Function], _Function], name: str, module: ModuleType) -> Undo:
    """Replaces a function of `module` with what `around` makes of it."""
    return replace_attribute(module, name, _replacement(around, getattr(module, name)))


@functools.cache
def _replacement(around: Callable[[_Function], _Function], original: _Function) -> object:
    """The same object under each of a function's names, or it could not be pickled."""
    replacement: Any = functools.wraps(original)(around(original))
    # TorchScript caches what it compiles, so ours would outlive the patch and end up in saved models.
    replacement.__prepare_scriptable__ = lambda: original
    return replacement


def _is_covered(tensor: object) -> bool:
    if torch.jit.is_scripting() or torch.jit.is_tracing():
        return False
    # Asked at each call, so that a replacement that was imported by name stops when the patch is undone.
    return isinstance(tensor, Tensor) and not tensor.is_quantized and tensor.device.type in _kernels.devices


def _for_each_box(idxs: Tensor, boxes: Tensor) -> Tensor:
    """torchvision takes labels on another device, and one label for all boxes."""
    labels = idxs.to(boxes.device)
    return labels.expand(boxes.shape[0]) if statically_known_true(labels.shape[0] == 1) else labels


def _are_vectors(*values: object) -> bool:
    return all(isinstance(value, Tensor) and value.ndim == 1 for value in values)


def _batched_nms(original: _Function) -> _Function:
    def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
        if _is_covered(boxes) and _are_vectors(scores, idxs) and boxes.ndim == 2:
            try:
                return ops.batched_nms(boxes, scores, _for_each_box(idxs, boxes), iou_threshold)
            except InputError:
                pass  # torchvision's code takes more, such as labels that are not whole. Its `nms` is still ours.
        return original(boxes, scores, idxs, iou_threshold)

    return batched_nms


def _masks_to_boxes(original: _Function) -> _Function:
    def masks_to_boxes(masks: Tensor) -> Any:
        # For masks without pixels torchvision gives no rows, however many masks there are.
        if _is_covered(masks) and masks.ndim == 3 and masks.shape[1] > 0 and masks.shape[2] > 0:
            try:
                return ops.masks_to_boxes(masks)
            except InputError:
                pass  # torchvision's code takes more, such as complex numbers.
        return original(masks)

    return masks_to_boxes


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
            try:
                return ops.multi_scale_roi_align(
                    x_filtered, boxes, output_size, scales, sampling_ratio, False, mapper.s0, mapper.lvl0
                ).contiguous()
            except InputError:
                pass  # torchvision's code takes more, such as maps out of order. Its `roi_align` is still ours.
        return original(x_filtered, boxes, output_size, sampling_ratio, scales, mapper)

    return multiscale_roi_align


def _deterministic_roi_align(original: _Function) -> _Function:
    """To be repeatable on a GPU, torchvision leaves the dispatcher for a Python version. Our kernels already are."""

    def roi_align(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *sampling: Any) -> Any:
        if _is_covered(input):
            return ops.roi_align(input, rois, (rows, columns), scale, *sampling).contiguous()
        return original(input, rois, scale, rows, columns, *sampling)

    return roi_align
