import pytest

from tests.contract.case import moved
from tests.support.settings import repeatable


@pytest.fixture
def arguments(case, device):
    return moved(case.typical(0), device)


@pytest.fixture
def same_bits():
    """For tests that compare one backward pass with another."""
    with repeatable():
        yield
