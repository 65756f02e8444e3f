import gc
import sys

import hypothesis
import pytest
import torch

pytest.register_assert_rewrite("tests.support", "tests.contract.oracle")

from tests.support.settings import reseed  # noqa: E402 (after the line above)

# A process has one CUDA driver. To test on the stand-in beside a GPU, hide the GPU with CUDA_VISIBLE_DEVICES="".
collect_ignore = ["cuda"] if torch.cuda.is_available() or sys.platform != "linux" else []
# Recent versions of torch have no TorchScript. `make test-oldest` runs these on one that does.
collect_ignore_glob = [] if hasattr(torch.jit, "script") else ["*_scripted.py"]

if torch.__version__ < (2, 10):
    # Later versions turn this on for `fullgraph=True` themselves.
    torch._dynamo.config.capture_dynamic_output_shape_ops = True

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


def pytest_collection_finish():
    """torch and thousands of tests make a heap that the collector would otherwise spend much of the run scanning."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def _seeded():
    reseed(0)


@pytest.fixture(
    params=[(4, torch.contiguous_format), (36, torch.contiguous_format), (36, torch.channels_last)],
    ids=["narrow", "wide", "nhwc"],
)
def features(request):
    """Two 12x14 maps, in each of the forms that RoI kernels tell apart."""
    channels, layout = request.param
    return torch.randn(2, channels, 12, 14).contiguous(memory_format=layout)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Each device that has kernels."""
    return request.param
