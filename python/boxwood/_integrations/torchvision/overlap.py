"""torchvision's upright `box_iou` and its three relatives, each as one call of `box_iou`.

These functions keep their identity, and get another body. A detector stores `box_iou` when it is built, so a new
function under the old name would miss the models that exist, and would keep them from being pickled.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import boxes

from boxwood import ops
from boxwood._arguments import BOX_FORMATS
from boxwood._decompositions.box_iou import GUARD
from boxwood._errors import InputError
from boxwood._integrations.patch import Undo, no_change

_METRICS = {"box_iou": "iou", "generalized_box_iou": "giou", "distance_box_iou": "diou", "complete_box_iou": "ciou"}

# By name, torchvision's own code and the test of which tensors the patch covers. An entry outlives the patch, since
# another thread may be inside a body when it is undone.
_fallbacks: dict[str, tuple[Callable[..., Any], Callable[[object], bool]]] = {}


# The bodies run with torchvision's globals and defaults, so each imports what it needs.
def _box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Any:
    from boxwood._integrations.torchvision.overlap import overlap

    return overlap("box_iou", boxes1, boxes2, {"fmt": fmt})


def _generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Any:
    from boxwood._integrations.torchvision.overlap import overlap

    return overlap("generalized_box_iou", boxes1, boxes2, {})


def _distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float) -> Any:
    from boxwood._integrations.torchvision.overlap import overlap

    return overlap("distance_box_iou", boxes1, boxes2, {"eps": eps})


def _complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float) -> Any:
    from boxwood._integrations.torchvision.overlap import overlap

    return overlap("complete_box_iou", boxes1, boxes2, {"eps": eps})


def overlap(name: str, boxes1: Tensor, boxes2: Tensor, options: dict[str, Any]) -> Any:
    original, is_covered = _fallbacks[name]
    fmt, eps = options.get("fmt", "xyxy"), options.get("eps", GUARD)
    are_usual = fmt in BOX_FORMATS and isinstance(eps, float) and eps == GUARD
    if are_usual and is_covered(boxes1) and is_covered(boxes2) and _is_usual(boxes1) and _is_usual(boxes2):
        try:
            return ops.box_iou(_widened(boxes1), _widened(boxes2), fmt, metric=_METRICS[name])
        except InputError:
            pass  # torchvision's code takes more, such as a single box of shape [4].
    return original(boxes1, boxes2, **options)


def _is_usual(boxes: Tensor) -> bool:
    """For integers, the dtype of torchvision's result depends on torch's default."""
    return boxes.ndim > 1 and (boxes.is_floating_point() or torch.get_default_dtype() == torch.float32)


def _widened(boxes: Tensor) -> Tensor:
    """torchvision's result is at least float32."""
    return boxes.float() if boxes.dtype in (torch.float16, torch.bfloat16) else boxes


def steps(is_covered: Callable[[object], bool]) -> dict[str, Callable[[], Undo]]:
    """A function must be as we know it, and not, for example, someone else's wrapper."""
    bodies: list[Callable[..., Any]] = [_box_iou, _generalized_box_iou, _distance_box_iou, _complete_box_iou]
    found: dict[str, Callable[[], Undo]] = {}
    for name, body in zip(_METRICS, bodies, strict=True):
        if _parameters_of_code(getattr(boxes, name)) == _parameters_of_code(body):
            found[f"torchvision.ops.{name}"] = functools.partial(_replace_body, name, body, is_covered)
        else:
            found[f"torchvision.ops.{name} keeps its own code: it is not the function that boxwood knows"] = no_change
    return found


def _parameters_of_code(function: object) -> tuple[str, ...] | None:
    """Unlike a signature, these are not copied onto a wrapper. Only code without a closure can be exchanged."""
    if not isinstance(function, FunctionType) or function.__closure__:
        return None
    return function.__code__.co_varnames[: function.__code__.co_argcount + function.__code__.co_kwonlyargcount]


def _replace_body(name: str, body: Callable[..., Any], is_covered: Callable[[object], bool]) -> Undo:
    function = getattr(boxes, name)
    original = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    original.__annotations__ = function.__annotations__
    _fallbacks[name] = original, is_covered
    # TorchScript caches what it compiles, so ours would outlive the patch and end up in saved models.
    function.__prepare_scriptable__ = lambda: original
    function.__code__ = body.__code__

    def undo() -> None:
        function.__code__ = original.__code__
        del function.__prepare_scriptable__

    return undo
