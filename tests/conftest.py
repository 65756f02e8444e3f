import gc
import os

import hypothesis
import pytest
import torch

from boxwood._torch import trust

pytest.register_assert_rewrite("tests.support", "tests.contract.oracle")

from tests.support import stand_in  # noqa: E402 (after the line above)
from tests.support.layouts import MAP_FORMS  # noqa: E402
from tests.support.settings import reseed  # noqa: E402

collect_ignore = [] if stand_in.IS_AVAILABLE else ["cuda"]
# Recent versions of torch have no TorchScript. `make test-oldest` runs these on one that does.
collect_ignore_glob = [] if hasattr(torch.jit, "script") else ["*_scripted.py"]

# inductor only generates the glue around our operators. Without vectors, it skips its slow probes of the compiler.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")

if torch.__version__ < (2, 10):
    # Later versions turn this on for `fullgraph=True` themselves.
    torch._dynamo.config.capture_dynamic_output_shape_ops = True

# Autograd counts devices on its first use. After a fake tensor or an export it would find one that is not there, start
# a thread for it, and from then on refuse to run in a forked child.
torch.ones((), requires_grad=True).backward()

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")

# Ultralytics reads these when it is imported.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")


def pytest_collection_modifyitems(items):
    """Drops the stand-in variants of parameters that have none."""
    items[:] = [item for item in items if not all(map(item.get_closest_marker, ["stand_in", "not_on_stand_in"]))]


def pytest_collection_finish():
    """torch and thousands of tests make a heap that the collector would otherwise spend much of the run scanning."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True, scope="session")
def _kernels_are_trusted():
    """On a GPU, a wrong kernel would otherwise be replaced, and its tests would pass."""
    with trust.waived():
        yield


@pytest.fixture(autouse=True)
def _seeded():
    reseed(0)


@pytest.fixture
def host():
    """While this is in use, every operator runs on the stand-in device."""
    from tests.cuda.host import Host  # only where there is a stand-in

    with Host().diverting() as host:
        yield host


@pytest.fixture(autouse=True)
def on_stand_in(request):
    """Whether this is the stand-in variant that `also_on_stand_in` gave the test."""
    if is_variant := getattr(request, "param", False):
        request.getfixturevalue("host")
    return is_variant


@pytest.fixture(params=MAP_FORMS.values(), ids=list(MAP_FORMS))
def features(request):
    """Two 12x14 maps, in each of the forms that RoI kernels tell apart."""
    channels, layout = request.param
    return torch.randn(2, channels, 12, 14).contiguous(memory_format=layout)


@pytest.fixture
def rois():
    """Six RoIs within the maps of `features`."""
    corners = 6 * torch.rand(6, 2)
    return torch.column_stack([torch.tensor([0, 0, 1, 1, 1, 1]), corners, corners + 1 + 4 * torch.rand(6, 2)])


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Each device that has kernels."""
    return request.param
