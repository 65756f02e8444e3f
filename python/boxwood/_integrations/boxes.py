"""Other libraries' conventions for boxes, in ours."""

import numpy as np
import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In at least float32, so that arithmetic does not round to a half type."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def records_gradients(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def just_below(threshold: float) -> float:
    """A float32 is above this if it is at least the threshold."""
    return float(np.nextafter(np.float32(threshold), np.float32("-inf")))


def with_offset(boxes: Tensor, offset: int) -> Tensor:
    """With an `offset` of 1, the far corner is the last pixel inside the box."""
    if not offset:
        return boxes
    return torch.cat([widened(boxes[..., :2]), widened(boxes[..., 2:]) + offset], -1)


def in_degrees(boxes: Tensor, clockwise: bool = True) -> Tensor:
    """From boxes whose last column is in radians, as in mmcv and Ultralytics."""
    boxes = widened(boxes)
    angles = boxes[..., -1:].rad2deg()
    return torch.cat([boxes[..., :-1], -angles if clockwise else angles], -1)


def with_whole_indices(rois: Tensor) -> Tensor:
    """torchvision and mmcv drop the fraction of an image index, which our operators refuse."""
    return torch.cat([rois[..., :1].trunc(), rois[..., 1:]], -1)
