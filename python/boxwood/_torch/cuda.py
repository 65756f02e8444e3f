"""What the CUDA kernels ask of torch. Going through it lets its allocator and its CUDA graphs see everything."""

from typing import TypeAlias

import torch
from torch import Tensor

_Matrices: TypeAlias = tuple[Tensor, str, list[int], list[int], int]
"""A buffer from `allocate`, and the dtype, shape, strides and offset of a batch of matrices in it."""


class TorchHost:
    def stream(self, ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)

    def allocate(self, ordinal: int, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=torch.device("cuda", ordinal))

    def deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def multiplies(self, ordinal: int, half: str) -> bool:
        """Whether torch gives float32 products of this half type. Where it does not, it raises."""
        if half == "float16":
            return not torch.backends.cuda.matmul.allow_fp16_accumulation
        return torch.cuda.get_device_capability(ordinal) >= (8, 0)

    def matmul(self, a: _Matrices, b: _Matrices, c: _Matrices, accumulate: bool) -> None:
        left, right, result = (
            buffer.view(getattr(torch, dtype)).as_strided(shape, strides, offset)
            for buffer, dtype, shape, strides, offset in (a, b, c)
        )
        # Autocast leaves alone what is given its result, and a beta of 0 ignores what the buffer held.
        if left.dtype == result.dtype:
            result.baddbmm_(left, right, beta=int(accumulate))
        else:
            torch.baddbmm(result, left, right, out_dtype=result.dtype, beta=int(accumulate), out=result)
