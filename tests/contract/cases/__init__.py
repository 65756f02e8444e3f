"""An operator joins the contract suite with one module here that defines `CASE`."""

import importlib
import pkgutil

import pytest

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


every_case = cases_with("name")
