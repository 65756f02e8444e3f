"""Every way in which a RoI operator can do a job on the CPU gives the right result, whichever it would choose."""

from functools import partial

import pytest
import torch

from benches.routes.fit import weights_of
from benches.routes.forcing import Route, every_route
from boxwood import _native, ops
from tests.contract.case import cast
from tests.contract.cases import CASES
from tests.contract.oracle import Oracle, evaluate, laid_out
from tests.support.layouts import channels_last
from tests.support.settings import reseed

ROI_CASES = [case for case in CASES if "roi" in case.name]


@pytest.mark.parametrize(
    ("case", "key"), [pytest.param(case, key, id=f"{case.name}-{key}") for case in ROI_CASES for key in case.awkward]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_every_route_is_right(case, key, dtype):
    reseed(dtype.itemsize)
    arguments = case.awkward[key]()
    oracle = Oracle(case, arguments | {case.features: cast(arguments[case.features], dtype)})
    for function in (case.function, laid_out(case.function, channels_last)):
        seen = set()
        for route in every_route(partial(evaluate, function, oracle.arguments, case.differentiable)):
            # Each option of each choice once: the passes do not depend on each other's routes.
            if new := set(enumerate(route.names)) - seen:
                seen |= new
                route.forced(partial(oracle.check, function, note=str(route)))()


def test_every_route_of_a_call_is_found():
    features, rois = torch.randn(1, 3, 9, 9), torch.tensor([[0.0, 1, 1, 7, 7]])
    found = {route.names[0] for route in every_route(lambda: ops.roi_align(features, rois, 8))}
    assert found == {"Direct", "Crops", "Interleaved", "Planar"}


@pytest.mark.parametrize(
    ("channels", "count", "bins", "expected"), [(1, 1, 2, "Direct"), (256, 300, 7, "Interleaved"), (3, 4, 200, "Crops")]
)
def test_plain_cases_take_the_plain_choice(channels, count, bins, expected):
    features, rois = torch.zeros(1, channels, 60, 60), torch.tensor([[0.0, 5, 5, 50, 50]]).expand(count, 5)
    _, options, taken = _native.with_routes(lambda: ops.roi_align(features, rois, bins, 1, 2), [])[1][0]
    assert options[taken][0] == expected


def test_fitted_costs_cross_where_the_times_do():
    def route(name, size):
        return Route((), (name,), "TABLE", (1, size), False)

    calls = [{route("a", size): 1e-9 * (100 + 5 * size), route("b", size): 1e-9 * (500 + size)} for size in range(300)]
    a, b = weights_of(calls).values()
    assert (b[0] - a[0]) / (a[1] - b[1]) == pytest.approx(100, rel=0.05)
