import pytest

from tests.cuda.host import Host


@pytest.fixture
def host():
    """While this is in use, every operator runs on the stand-in device."""
    with Host().diverting() as host:
        yield host


@pytest.fixture
def device(host):
    """Where tests make their tensors."""
    return "cpu"
