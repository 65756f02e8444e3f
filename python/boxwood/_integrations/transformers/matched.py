"""The losses that build the overlaps of all predictions with all objects, and then take the diagonal.

They run as they are, but with functions that measure only the matched pairs. What those return has no use but
`torch.diag`, so a version that reads the rest of the matrix gets an error, and then runs its own code.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations.boxes import widened
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.redirect import copy_of
from boxwood._integrations.replacing.row import Call, Declined, Row

_HELPERS = ("box_iou", "generalized_box_iou", "box_area", "_upcast")


@dataclass(frozen=True)
class _Diagonal:
    values: Tensor

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: tuple[Any, ...], kwargs: Any = None) -> Any:
        return args[0].values if function is torch.diag and len(args) == 1 and not kwargs else NotImplemented


def _sides_and_areas(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """The areas of each pair are added. Where they make 0, transformers gives NaN, and our operator 0."""
    both = widened(torch.stack([boxes1.detach(), boxes2.detach()]))
    sides = both[..., 2:] - both[..., :2]
    return sides, sides.prod(2).sum(0)


def _box_iou(boxes1: Tensor, boxes2: Tensor) -> tuple[_Diagonal, object]:
    _, areas = _sides_and_areas(boxes1, boxes2)
    return _Diagonal(ops.box_iou(widened(boxes1), boxes2, aligned=True).where(areas != 0, torch.nan)), object()


def _generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> _Diagonal:
    sides, areas = _sides_and_areas(boxes1, boxes2)
    if not (sides >= 0).all() & (areas > 0).all():
        raise Declined("a box is inverted or not a number, or a pair has no area")
    return _Diagonal(ops.box_iou(widened(boxes1), boxes2, aligned=True, metric="giou"))


def _with_matched_pairs(original: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    ours = {"box_iou": _box_iou, "generalized_box_iou": _generalized_box_iou}
    return copy_of(original, original.__globals__ | ours)(*args, **kwargs)


def _trial(module: ModuleType, name: str, generator: torch.Generator) -> Iterator[Call]:
    uniform = partial(trial.uniform, generator)
    settings = {"num_classes": 2, "alpha": 0.75, "focal_alpha": 0.25, "mal_alpha": None, "gamma": 2.0}
    bins = {"max_num_bins": 4, "reg_scale": 4.0, "up": torch.tensor([0.5], dtype=torch.float32)}
    outputs = {name: uniform(1, 5, 2) for name in ("logits", "teacher_logits")}
    outputs |= {name: 0.3 + uniform(1, 5, 4) / 3 for name in ("pred_boxes", "ref_points")}
    outputs |= {name: uniform(1, 5, 20) for name in ("pred_corners", "teacher_corners")}
    yield {
        "self": trial.blank(getattr(module, name), **settings, **bins),
        "outputs": outputs,
        "targets": [{"boxes": 0.3 + uniform(3, 4) / 3, "class_labels": torch.tensor([0, 1, 1])}],
        "indices": [(torch.tensor([0, 2, 3]), torch.tensor([1, 2, 0]))],
        "num_boxes": 3,
    }


def rows_in(module: ModuleType, methods: tuple[str, ...]) -> Iterator[Row]:
    for method in methods:
        yield Row(
            f"{module.__name__}:{method}",
            _with_matched_pairs,
            partial(_trial, module, method.partition(".")[0]),
            (*_HELPERS[:2], *(f"transformers.loss.loss_for_object_detection:{name}" for name in _HELPERS)),
            works_with=("autocast", "gradients"),
            takes_original=True,
            reads=lambda _self, outputs, *_, **__: [outputs.get("pred_boxes")],
        )
