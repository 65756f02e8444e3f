"""An operator joins the contract suite with one module here that defines `CASE`."""

import importlib
import pkgutil

import pytest
import torch

from tests.contract.case import has_images
from tests.support.layouts import channels_last

CASES = [importlib.import_module(f"{__name__}.{module.name}").CASE for module in pkgutil.iter_modules(__path__)]


def for_case(case, *values, id=None):
    """Parameters that start with `case`. An operator with no CUDA kernel gets no stand-in variant."""
    return pytest.param(case, *values, id=id, marks=() if case.has_cuda_kernel else pytest.mark.not_on_stand_in)


def cases_with(field):
    """Parametrises a test over the cases that set `field`."""
    return pytest.mark.parametrize("case", [for_case(case) for case in CASES if getattr(case, field)], ids=str)


def each_entry(field, needing="name"):
    """Parametrises a test over `case` and `key`, for each key of the case's dictionary `field`."""
    entries = [for_case(case, key) for case in CASES if getattr(case, needing) for key in getattr(case, field)]
    return pytest.mark.parametrize(("case", "key"), entries, ids=str)


def each_layout():
    """Parametrises a test over `case` and `layout`. Without a tensor of four axes, channels-last is the same call."""
    entries = [for_case(case, torch.Tensor.contiguous, id=f"{case}-contiguous") for case in CASES]
    entries += [
        for_case(case, channels_last, id=f"{case}-channels_last") for case in CASES if has_images(case.typical(0))
    ]
    return pytest.mark.parametrize(("case", "layout"), entries)


# As an axis of `pairwise`.
CASE_AXIS = [for_case(case) for case in CASES]
every_case = pytest.mark.parametrize("case", CASE_AXIS, ids=str)
