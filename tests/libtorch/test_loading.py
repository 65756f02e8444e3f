"""The library loads alone, before or after the Python package, and where there is no torch."""

from pathlib import Path

import pytest

from tests.libtorch import LIBRARY
from tests.support.processes import python

LOAD = f"torch.ops.load_library({LIBRARY!r})"
IMPORT = "import boxwood.ops"
# Through the dispatcher, which the functions of `boxwood.ops` would skip.
USE = """
import pytest

torch.manual_seed(0)
ops = torch.ops.boxwood
features, rois = torch.rand(1, 2, 5, 5, dtype=torch.float64, requires_grad=True), torch.tensor([[0.0, 1, 1, 4, 3]])
assert torch.autograd.gradcheck(lambda features: ops.roi_align(features, rois, [2, 2], 1.0, 2, False), features)
assert ops.roi_align(features.to("meta"), rois.to("meta"), [2, 3], 1.0, 2, False).shape == (1, 2, 2, 3)
with pytest.raises(boxwood.InputError, match="boxes"):
    ops.nms(rois, rois[:, 0], 0.5, None, None)

half, offset, weight = features.detach().bfloat16(), torch.rand(1, 18, 3, 3), torch.randn(4, 2, 3, 3)
convolve = lambda weight: ops.deform_conv2d(half, offset, weight, None, None, [1, 1], [0] * 4, [1, 1])
assert torch.equal(torch.autocast("cpu")(convolve)(weight), convolve(weight.bfloat16()))
assert not torch.equal(convolve(weight), convolve(weight.bfloat16()))
"""


def test_alone():
    # glibc counts the blocks in a thread's cache as being in use.
    python(Path(__file__).with_name("without_package.py"), LIBRARY, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")


@pytest.mark.parametrize("steps", [(LOAD, IMPORT), (IMPORT, LOAD)], ids=["library first", "package first"])
def test_beside_the_package(steps):
    assert python("-c", "\n".join(["import torch", *steps, USE])).stderr == ""


def test_another_definition_is_reported_by_both():
    other = "other = torch.library.Library('boxwood', 'FRAGMENT'); other.define('nms(Tensor boxes) -> Tensor')"
    result = python("-c", "\n".join(["import torch", other, LOAD, IMPORT]), check=False)
    assert result.returncode == 1
    assert "boxwood cannot register its operators: Tried to register an operator (boxwood::nms(" in result.stderr
    assert "ImportError: this process has already defined boxwood::nms(Tensor boxes) -> Tensor" in result.stderr


def test_without_torch():
    result = python("-c", f"import ctypes; ctypes.CDLL({LIBRARY!r})", LD_LIBRARY_PATH="")
    assert result.stderr.startswith("boxwood cannot register its operators: libtorch_cpu.so is not loaded")
