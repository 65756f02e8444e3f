import pytest

from tests.contract.case import moved


@pytest.fixture
def arguments(case, device):
    return moved(case.typical(0), device)
