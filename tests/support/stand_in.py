"""How a test says that it also runs on the stand-in GPU of `tests/cuda`."""

import sys

import pytest
import torch

# A process has one CUDA driver. To test on the stand-in beside a GPU, put its folder on LD_LIBRARY_PATH.
IS_AVAILABLE = sys.platform == "linux" and not torch.cuda.is_available()

# Gives a test a second variant, in which every operator's call goes to the stand-in device and back.
also_on_stand_in = pytest.mark.parametrize(
    "on_stand_in",
    [pytest.param(False, id="direct")] + [pytest.param(True, id="stand-in", marks=pytest.mark.stand_in)] * IS_AVAILABLE,
    indirect=True,
)


def not_on_stand_in(*values, id=None):
    """A parameter that is left out of a test's stand-in variant, where it would only repeat another."""
    return pytest.param(*values, id=id, marks=pytest.mark.not_on_stand_in)


def with_reference(name, operator, reference):
    """Parametrises a test over an operator and its reference, so that values worked out by hand check both."""
    return pytest.mark.parametrize(
        name, [pytest.param(operator, id="boxwood"), not_on_stand_in(reference, id="reference")]
    )
