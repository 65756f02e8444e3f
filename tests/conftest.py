import random

import hypothesis
import pytest
import torch

pytest.register_assert_rewrite("tests.support", "tests.contract.oracle")

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["cpu"])
def device(request):
    """Each device that has kernels."""
    return request.param
