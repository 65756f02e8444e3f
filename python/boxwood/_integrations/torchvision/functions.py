"""What takes the place of torchvision's Python functions, for the tensors that the patch covers."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torchvision.ops import poolers

from boxwood import ops
from boxwood._errors import InputError

_Function: TypeAlias = Callable[..., Any]
IsCovered: TypeAlias = Callable[[object], bool]


def _for_each_box(idxs: Tensor, boxes: Tensor) -> Tensor:
    """torchvision takes labels on another device, and one label for all boxes."""
    labels = idxs.to(boxes.device)
    return labels.expand(boxes.shape[0]) if statically_known_true(labels.shape[0] == 1) else labels


def _are_vectors(*values: object) -> bool:
    return all(isinstance(value, Tensor) and value.ndim == 1 for value in values)


def batched_nms(is_covered: IsCovered, original: _Function) -> _Function:
    def replacement(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
        if is_covered(boxes) and _are_vectors(scores, idxs) and boxes.ndim == 2:
            try:
                return ops.batched_nms(boxes, scores, _for_each_box(idxs, boxes), iou_threshold)
            except InputError:
                pass  # torchvision's code takes more, such as labels that are not whole. Its `nms` is still ours.
        return original(boxes, scores, idxs, iou_threshold)

    return replacement


def masks_to_boxes(is_covered: IsCovered, original: _Function) -> _Function:
    def replacement(masks: Tensor) -> Any:
        # For masks without pixels torchvision gives no rows, however many masks there are.
        if is_covered(masks) and masks.ndim == 3 and masks.shape[1] > 0 and masks.shape[2] > 0:
            try:
                return ops.masks_to_boxes(masks)
            except InputError:
                pass  # torchvision's code takes more, such as complex numbers.
        return original(masks)

    return replacement


def _is_standard(mapper: Any, scales: list[float]) -> bool:
    """Whether levels are chosen by the rule that our operator has built in, over the whole pyramid."""
    return bool(
        type(mapper) is poolers.LevelMapper
        and mapper.eps == 1e-6
        and (2.0**-mapper.k_min, 2.0**-mapper.k_max) == (scales[0], scales[-1])
    )


def pyramid(is_covered: IsCovered, original: _Function) -> _Function:
    def replacement(
        x_filtered: list[Tensor],
        boxes: list[Tensor],
        output_size: list[int],
        sampling_ratio: int,
        scales: list[float] | None,
        mapper: Any,
    ) -> Any:
        if x_filtered and scales and is_covered(x_filtered[0]) and _is_standard(mapper, scales):
            try:
                return ops.multi_scale_roi_align(
                    x_filtered, boxes, output_size, scales, sampling_ratio, False, mapper.s0, mapper.lvl0
                ).contiguous()
            except InputError:
                pass  # torchvision's code takes more, such as maps out of order. Its `roi_align` is still ours.
        return original(x_filtered, boxes, output_size, sampling_ratio, scales, mapper)

    return replacement


def deterministic_roi_align(is_covered: IsCovered, original: _Function) -> _Function:
    """To be repeatable on a GPU, torchvision leaves the dispatcher for a Python version. Our kernels already are."""

    def replacement(input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *sampling: Any) -> Any:
        if is_covered(input):
            return ops.roi_align(input, rois, (rows, columns), scale, *sampling).contiguous()
        return original(input, rois, scale, rows, columns, *sampling)

    return replacement
