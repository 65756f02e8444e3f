"""Which library is taken for the driver, and what its failures say."""

import os

import pytest

from tests.cuda import build
from tests.support.processes import python

pytestmark = pytest.mark.stand_in

CALL = """
import torch
from boxwood import ops
from tests.cuda import standin
from tests.cuda.host import Host

def call():
    with Host().diverting(), standin.recorded() as calls:
        assert ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]
    assert any(each.kernel for each in calls)
"""


def test_the_driver_wins_over_a_stub_that_comes_first_on_the_path(tmp_path):
    """torch finds the stand-in there too, and must do without a GPU."""
    build.stub(tmp_path / "libcuda.so")
    path = os.pathsep.join(map(str, [tmp_path, build.library().parent]))
    python("-c", f"{CALL}\nassert not torch.cuda.is_available()\ncall()", LD_LIBRARY_PATH=path)


def test_a_failure_to_compile_has_the_drivers_log_and_is_not_kept():
    script = """
import pytest
message = r"compile \\w+: CUDA_ERROR_INVALID_PTX, .*\\nptxas fatal: the stand-in was told to fail\\Z"
with standin.setting("fails_compiling", True), pytest.raises(RuntimeError, match=message):
    call()
call()
"""
    python("-c", CALL + script)
