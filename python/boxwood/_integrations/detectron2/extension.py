"""The module that stands in for `detectron2._C`. As that one does, it registers `torch.ops.detectron2`."""

import functools
from types import ModuleType

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations import supplying
from boxwood._integrations.boxes import with_whole_indices
from boxwood._integrations.detectron2 import convolution
from boxwood._integrations.mmcv.extension import get_compiler_version, get_compiling_cuda_version


def _pool(input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int) -> Tensor:
    return ops.roi_align_rotated(input, with_whole_indices(rois), (height, width), scale, ratio).contiguous()


def _spread(grad: Tensor, rois: Tensor, scale: float, _height: int, _width: int, *size_and_ratio: int) -> Tensor:
    *size, ratio = size_and_ratio
    gradient: Tensor = torch.ops.boxwood.roi_align_rotated_backward(
        grad, with_whole_indices(rois), size, False, scale, ratio
    )
    return gradient


def _overlaps(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return ops.box_iou_rotated(boxes1.detach(), boxes2.detach()).float()


_POOLING = "Tensor rois, float spatial_scale, int pooled_height, int pooled_width"
_OPERATORS = {
    "nms_rotated(Tensor dets, Tensor scores, float iou_threshold)": ops.nms_rotated,
    "box_iou_rotated(Tensor boxes1, Tensor boxes2)": _overlaps,
    f"roi_align_rotated_forward(Tensor input, {_POOLING}, int sampling_ratio)": _pool,
    f"roi_align_rotated_backward(Tensor grad, {_POOLING}, int batch_size, int channels, int height, int width, "
    "int sampling_ratio)": _spread,
}


@functools.cache
def _register() -> None:
    """Each is made of our operators, and so has their devices, fake shapes and derivatives."""
    for schema, function in _OPERATORS.items():
        name, _, parameters = schema.partition("(")
        torch.library.define(f"detectron2::{name}", f"({parameters} -> Tensor")
        counted = supplying.counted("detectron2", f"detectron2::{name}", function)  # type: ignore[arg-type]
        torch.library.impl(f"detectron2::{name}", "CompositeImplicitAutograd", counted)


def fill(module: ModuleType) -> None:
    _register()
    # With `has_cuda`, detectron2's report of its environment would inspect the extension's file.
    queries = {
        "get_compiler_version": get_compiler_version,
        "get_cuda_version": get_compiling_cuda_version,
        "has_cuda": lambda: False,
    }
    supplying.fill("detectron2", module, {**convolution.KERNELS, **queries})
