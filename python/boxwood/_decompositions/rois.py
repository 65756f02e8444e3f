"""What the RoI operators share: reading the table of boxes, and finishing the result."""

from typing import NamedTuple

import torch
from torch import Tensor

from boxwood import _shapes
from boxwood._decompositions.precision import working_dtype


class Rois(NamedTuple):
    """`[K]` rows. One with a bad image index or a coordinate that is not finite is not `usable`, and is all zeros."""

    usable: Tensor
    images: Tensor
    numbers: Tensor
    """The rest of each row, in float64 for float64 boxes and otherwise in float32."""

    @property
    def down(self) -> Tensor:
        """The start and the end of upright boxes."""
        return self.numbers[:, 1::2]

    @property
    def across(self) -> Tensor:
        return self.numbers[:, ::2]

    def finish(self, pooled: Tensor, like: Tensor) -> Tensor:
        """`[K, C, rows, columns]` with NaN in unusable rows, in the dtype and layout of the features."""
        channels_last = _shapes.is_channels_last(like.shape, like.stride())
        pooled = torch.where(self.usable[:, None, None, None], pooled, torch.nan).to(like.dtype)
        return pooled.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def read(boxes: Tensor, input: Tensor) -> Rois:
    table = boxes.detach().to(working_dtype(boxes))
    usable = table.isfinite().all(1) & (table[:, 0] >= 0) & (table[:, 0] < input.shape[0]) & (table[:, 0].frac() == 0)
    table = torch.where(usable[:, None], table, 0)
    return Rois(usable, table[:, 0].long(), table[:, 1:])
