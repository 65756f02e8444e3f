"""Compiles the plain kernels, and launches them on the stand-in driver."""

import ctypes
import re
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from cuda.build import OPTIONS, compile_ptx
from tests.cuda import standin
from tests.cuda.host import DeviceTensor, Host

FOLDER = Path(__file__).parent
# As many tensors, integers and floats as `Arguments` in plain.cuh holds.
TENSORS, INTEGERS, FLOATS = 12, 24, 4


@cache
def _compiled(source: Path) -> str:
    options = [option for option in OPTIONS if option != "--fmad=false"]  # As others compile theirs.
    ptx = compile_ptx((FOLDER / "plain.cuh").read_text() + source.read_text(), source.name, options)
    # The stand-in wants each rounding spelled out. The compiler has already fused what it can.
    return re.sub(r"(?<![.\w])(add|sub|mul)\.(f32|f64)\b", r"\1.rn.\2", ptx)


def ptx_of(kernel: str) -> str:
    (source,) = (path for path in (FOLDER / "jobs").glob("*.cu") if f"PLAIN_KERNEL({kernel})" in path.read_text())
    return _compiled(source)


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
        groups = (addresses, TENSORS), (integers, INTEGERS), (floats, FLOATS)
        numbers = [number for group, room in groups for number in [*group, *[0] * (room - len(group))]]
        arguments = ctypes.c_char_p(struct.pack(f"{TENSORS}Q{INTEGERS}i{FLOATS}f", *numbers))
        function = standin.get(
            "cuModuleGetFunction", standin.get("cuModuleLoadData", ptx_of(kernel).encode()), kernel.encode()
        )
        standin.call(
            "cuLaunchKernel", function, -(-threads // block), 1, 1, block, 1, 1, 0, 0, ctypes.byref(arguments), None
        )
