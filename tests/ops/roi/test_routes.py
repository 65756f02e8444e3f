"""Every way in which a RoI operator can do a job on the CPU gives the right result, whichever it would choose."""

from functools import partial

import pytest
import torch

from benches import workloads
from boxwood import _native, ops
from tests.contract.case import cast
from tests.contract.cases import CASES
from tests.contract.oracle import Oracle, evaluate, laid_out
from tests.support.layouts import channels_last
from tests.support.settings import on_threads, reseed

ROI_CASES = [case for case in CASES if "roi" in case.name]
SCHEDULES = {"Interleaved", "Planar"}
# Beside the schedules: the routes of the forward pass and of the backward pass.
SPECIAL_ROUTES = {
    "roi_align": [{"Crops", "Direct"}, {"Direct"}],
    "roi_align_rotated": [{"Crops"}, set()],
    "roi_pool": [set(), {"Direct"}],
    "ps_roi_align": [{"Direct", "ByRow"}] * 2,
    "ps_roi_pool": [{"Direct", "ByRow"}] * 2,
}


def offered(choices):
    return {name for options, _ in choices for name in options}


def taken(choices):
    return {name for _, name in choices}


def routes_of_each_pass(operator, features, boxes, *settings, forced=()):
    """For the forward pass and then the backward pass: the routes that it could take, and the one that it took."""
    rois = torch.column_stack([torch.zeros(len(boxes)), workloads.turned(boxes) if "rotated" in operator else boxes])
    output, forward = _native.with_routes(
        partial(getattr(ops, operator), features.requires_grad_(), rois, *settings), forced
    )
    return forward[0], _native.with_routes(output.sum().backward, forced)[1][0]


@pytest.mark.parametrize(
    ("case", "key"), [pytest.param(case, key, id=f"{case.name}-{key}") for case in ROI_CASES for key in case.awkward]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_every_route_is_right(case, key, dtype):
    reseed(dtype.itemsize)
    arguments = case.awkward[key]()
    oracle = Oracle(case, arguments | {case.features: cast(arguments[case.features], dtype)})
    for function in (case.function, laid_out(case.function, channels_last)):
        call = partial(evaluate, function, oracle.arguments, case.differentiable)
        (outputs, _), choices = _native.with_routes(call, ["Interleaved"])
        assert offered(choices) >= SCHEDULES or outputs[0].numel() == 0
        for route in sorted(offered(choices)):
            forced = ["Interleaved", route] if route == "streamed" else [route]
            assert route in taken(_native.with_routes(partial(oracle.check, function, note=route), forced)[1])


@pytest.mark.parametrize("operator", SPECIAL_ROUTES)
def test_each_pass_can_be_forced_down_each_of_its_routes(operator):
    features, boxes = channels_last(torch.randn(1, 4, 9, 9)), torch.tensor([[1.0, 1, 7, 7]])
    for nth, special in enumerate(SPECIAL_ROUTES[operator]):
        for route in special | SCHEDULES:
            options, own = routes_of_each_pass(operator, features, boxes, 2, forced=[route])[nth]
            assert (set(options), own) == (special | SCHEDULES, route)


# Each threshold of the rules has a job on either side of it.
@pytest.mark.parametrize(
    ("operator", "channels", "side", "layout", "count", "bins", "expected"),
    [
        ("roi_align", 1, 60, torch.clone, 1, 2, ["Direct", "Direct"]),
        ("roi_align", 1, 60, torch.clone, 500, 1, ["Direct", "Direct"]),
        ("roi_align", 64, 300, torch.clone, 4, 7, ["Direct", "Direct"]),
        ("roi_align", 64, 60, torch.clone, 4, 7, ["Interleaved", "Interleaved"]),
        ("roi_align", 8, 60, torch.clone, 50, 7, ["Interleaved", "Interleaved"]),
        ("roi_align", 8, 60, torch.clone, 10, 7, ["Planar", "Planar"]),
        ("roi_align", 3, 60, torch.clone, 50, 14, ["Planar", "Planar"]),
        ("roi_align", 3, 60, torch.clone, 50, 16, ["Crops", "Planar"]),
        ("roi_align", 3, 600, torch.clone, 200, 16, ["Crops", "Planar"]),
        ("roi_align", 3, 600, channels_last, 200, 16, ["Crops", "Planar"]),
        ("roi_align_rotated", 3, 60, torch.clone, 4, 2, ["Crops", "Planar"]),
        ("roi_pool", 64, 60, torch.clone, 4, 7, ["Interleaved", "Direct"]),
        ("roi_pool", 64, 60, torch.clone, 50, 7, ["Interleaved", "Interleaved"]),
        ("ps_roi_align", 4 * 49, 60, torch.clone, 100, 7, ["Direct", "Planar"]),
        ("ps_roi_align", 4 * 49, 30, torch.clone, 200, 7, ["Direct", "Direct"]),
        ("ps_roi_align", 21 * 49, 60, torch.clone, 100, 7, ["Interleaved", "Interleaved"]),
        ("ps_roi_align", 21 * 49, 60, torch.clone, 10, 7, ["Direct", "Direct"]),
        ("ps_roi_align", 21 * 49, 60, torch.clone, 21, 7, ["Planar", "Interleaved"]),
        ("ps_roi_align", 21 * 49, 60, channels_last, 100, 7, ["ByRow", "ByRow"]),
        ("ps_roi_align", 21 * 49, 10, channels_last, 100, 7, ["Interleaved", "Interleaved"]),
    ],
)
def test_the_rules_choose_alike_on_any_number_of_threads(operator, channels, side, layout, count, bins, expected):
    features, boxes = layout(torch.zeros(1, channels, side, side)), torch.tensor([5.0, 5, 75, 75]).expand(count, 4)
    settings = (bins, 1, 2) if "align" in operator else (bins,)
    for threads in (1, 8):
        choices = on_threads(threads, partial(routes_of_each_pass, operator, features, boxes, *settings))
        assert [own for _, own in choices] == expected
