"""Launches the plain kernels on the stand-in driver."""

import ctypes
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from tests.cuda import standin
from tests.cuda.host import DeviceTensor, Host

from ..plain_kernels.build import SOURCES, compiled
from ..plain_kernels.launcher import packed


def for_the_stand_in(ptx: str) -> str:
    """The stand-in wants each rounding spelled out. The compiler has already fused what it can."""
    return re.sub(r"(?<![.\w])(add|sub|mul)\.(f32|f64)\b", r"\1.rn.\2", ptx)


def ptx_of(kernel: str) -> str:
    (source,) = (path for path in SOURCES.glob("*.cu") if f"PLAIN_KERNEL({kernel})" in path.read_text())
    return for_the_stand_in(compiled(source))


class Plain:
    """The device, as the plain side of a job sees it. It returns `DeviceTensor`s or, for the host's work, tensors."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def upload(self, tensor: Tensor) -> DeviceTensor:
        return self._host.copy_of(tensor.detach().contiguous())

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> DeviceTensor:
        return self._host.empty_like(torch.empty(shape, dtype=dtype))

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> DeviceTensor:
        tensor = self.empty(*shape, dtype=dtype)
        standin.call("cuMemsetD8Async", tensor.address, 0, tensor.twin.nbytes, 0)
        return tensor

    def launch(
        self,
        kernel: str,
        threads: int,
        tensors: Sequence[Tensor | DeviceTensor],
        integers: Sequence[int] = (),
        floats: Sequence[float] = (),
        block: int = 256,
    ) -> None:
        """With at least so many `threads`. Tensors that are on the host are uploaded first."""
        addresses = [(self.upload(each) if isinstance(each, Tensor) else each).address for each in tensors]
        arguments = packed(addresses, integers, floats)
        function = standin.get(
            "cuModuleGetFunction", standin.get("cuModuleLoadData", ptx_of(kernel).encode()), kernel.encode()
        )
        standin.call(
            "cuLaunchKernel", function, -(-threads // block), 1, 1, block, 1, 1, 0, 0, ctypes.byref(arguments), None
        )
