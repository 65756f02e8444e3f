"""What the CUDA kernels ask of torch. Going through it lets its allocator and its CUDA graphs see everything."""

from typing import TypeAlias

import torch
from torch import Tensor

_Matrices: TypeAlias = tuple[Tensor, tuple[int, int, int], tuple[int, int, int]]


class TorchHost:
    def stream(self, ordinal: int) -> int:
        return int(torch.cuda.current_stream(ordinal).cuda_stream)

    def allocate(self, ordinal: int, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=torch.device("cuda", ordinal))

    def deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def matmul(self, a: _Matrices, b: _Matrices, c: _Matrices, double: bool, accumulate: bool) -> None:
        """Each operand is a buffer from `allocate`, with a shape and strides."""
        dtype = torch.float64 if double else torch.float32
        left, right, result = (buffer.view(dtype).as_strided(shape, strides) for buffer, shape, strides in (a, b, c))
        # Autocast leaves in-place operations alone, and a beta of 0 ignores what the buffer held.
        result.baddbmm_(left, right, beta=int(accumulate))
