"""The part of each mask that lies within its bounds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from boxwood import RleMasks
from boxwood.numpy import masks_to_boxes


def cut_out(masks: RleMasks, multiple: int = 1) -> Iterator[tuple[slice, slice, NDArray[np.bool_]]]:
    """Each mask's rows, columns and pixels. They start at a `multiple`, and an empty mask has one pixel."""
    for mask, (x1, y1, x2, y2) in zip(masks, masks_to_boxes(masks).astype(int).tolist(), strict=True):
        left, top = x1 - x1 % multiple, y1 - y1 % multiple
        pixels = mask.placed(-left, -top, (y2 + 1 - top, x2 + 1 - left)).to_dense()[0]
        yield slice(top, y2 + 1), slice(left, x2 + 1), pixels
