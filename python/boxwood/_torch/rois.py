"""The boxes of a RoI operator as one table, in eager code and TorchScript alike."""

import torch
from torch import Tensor

from boxwood import _formats, _shapes
from boxwood._errors import refusal
from boxwood._torch import tensors


def table(boxes: Tensor | list[Tensor], features: Tensor, name: str = "input", numbers: int = 4) -> Tensor:
    """A `[K, 1 + numbers]` table, from one or from a list with an `[L, numbers]` for each image of `features`."""
    if not torch.jit.is_scripting():
        _check(boxes, features, name, numbers)
    if isinstance(boxes, Tensor):
        return boxes if boxes.ndim == 2 else tensors.table(boxes, 1 + numbers)
    # At least float32, which holds every image index that half types would round. Large integers need their own type.
    dtype = torch.int64 if len(boxes) > 0 else torch.float32
    for entry in boxes:
        if entry.dtype == torch.float64:
            dtype = torch.float64
        elif dtype == torch.int64 and entry.ndim == 2 and entry.dtype != torch.int64 and entry.dtype != torch.int32:
            dtype = torch.float32
    rows = [
        torch.constant_pad_nd(
            tensors.table(entry if entry.dtype == dtype else entry.to(dtype), numbers), [1, 0], float(image)
        )
        for image, entry in enumerate(boxes)
    ]
    if len(rows) == 0:
        return torch.empty([0, 1 + numbers], dtype=dtype, device=features.device)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def expect_list(boxes: object) -> None:
    if not isinstance(boxes, (list, tuple)):
        raise refusal("boxes", "a tensor or a list of tensors", type(boxes).__name__)


def _check(boxes: Tensor | list[Tensor], features: Tensor, name: str, numbers: int) -> None:
    tensors.expect(name, features)
    if isinstance(boxes, Tensor):
        return tensors.expect_boxes("boxes", boxes, _formats.of_rois(numbers))
    expect_list(boxes)
    for image, entry in enumerate(boxes):
        tensors.expect_real(f"boxes[{image}]", entry)
        tensors.expect_boxes(f"boxes[{image}]", entry, _formats.of_rois(numbers))
        if entry.device != features.device:
            raise refusal(f"boxes[{image}]", f"a tensor on {features.device}, like {name}", entry.device)
    _shapes.check_box_list([tensors.table(entry, numbers).shape for entry in boxes], features.shape, name, numbers)
