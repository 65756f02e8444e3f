"""The warning for CUDA tensors. They have no other kernels here than ours, which have not passed on hardware."""

import functools
import warnings

from torch import Tensor

from boxwood._torch import devices


def warn_if_used(tensor: Tensor) -> None:
    if tensor.is_cuda and devices.has_kernels(tensor):
        _warn_once()


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "boxwood's CUDA kernels stand in for a compiled extension here, and they have not yet been tested on a GPU. "
        "Run `python -m boxwood check` to test them on yours.",
        stacklevel=4,
    )
