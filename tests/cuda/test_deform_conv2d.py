"""What `deform_conv2d` does only on a GPU, with both forms of its backward."""

import pytest
import torch

from boxwood import _native, ops
from tests.contract.case import cast, map_tensors
from tests.contract.cases.deform_conv2d import CASE, layer
from tests.contract.oracle import Oracle
from tests.cuda import standin
from tests.ops.deform_conv2d import test_deform_conv2d
from tests.ops.deform_conv2d.test_deform_conv2d import KINDS, results
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.layouts import channels_last
from tests.support.pairwise import pairwise

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]
NARROW = {"channels": 6, "filters": 4, "groups": 2, "offset_groups": 3}


@pytest.fixture(params=[False, True], ids=["atomic", "deterministic"])
def _each_backward(request, host):
    host.is_deterministic = request.param


@pytest.mark.usefixtures("_each_backward")
@pytest.mark.parametrize("far", [torch.inf, -torch.inf, 3e38, 2.0**31, -(2.0**31), 2.0**32, -(2.0**63)])
def test_vast_or_infinite_offset_is_outside(far):
    test_deform_conv2d.test_vast_or_infinite_offset_is_outside(layer(2, size=(6, 7), **NARROW), far)


@pytest.mark.usefixtures("_each_backward")
@pytest.mark.parametrize("axis", [0, 1], ids=["y", "x"])
@pytest.mark.parametrize("other", [0.5, 100, torch.inf])
def test_nan_offset_spoils_only_what_uses_it(axis, other):
    arguments = layer(2, size=(6, 7), **NARROW)
    test_deform_conv2d.test_nan_offset_spoils_only_what_uses_it(arguments, NARROW, axis, other, -1)


@pairwise(kind=KINDS, layout=[torch.clone, channels_last], dtype=FLOATS)
def test_deterministic_backward(host, kind, layout, dtype):
    host.is_deterministic = True
    arguments = map_tensors(layout, layer(2, size=(6, 7), **kind))
    Oracle(CASE, cast(arguments, dtype)).check()


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1e-30), (torch.float32, 1e30), (torch.float64, 1e-140), (torch.float64, 1e140)]
)
def test_fixed_point_follows_the_scale_of_the_gradient(host, dtype, scale):
    host.is_deterministic = True
    Oracle(CASE, (drawn := cast(layer(2, 3, 5, (6, 7)), dtype)) | {"weight": scale * drawn["weight"]}).check()


@pytest.mark.parametrize("is_deterministic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_order_of_blocks_and_threads_shows_unless_deterministic(host, is_deterministic, dtype):
    host.is_deterministic = is_deterministic
    arguments = cast(layer(2, 3, 5, (13, 14)), dtype)
    forwards = results(arguments)["input"]
    with standin.setting("is_reversed", True):
        assert torch.equal(results(arguments)["input"], forwards) == is_deterministic


def test_several_chunks():
    """The weights' gradient adds up over chunks. Few samples are on the map, which keeps this fast."""
    arguments = cast(layer(3, 64, 2, (60, 60), kernel=5, padding=2), torch.float64)
    arguments["offset"] *= 100
    with standin.recorded() as calls:
        found = results(arguments)
    assert sum(call.kernel == "deform_columns_any" for call in calls) > 1
    for name, truth in results(arguments, CASE.peer).items():
        assert_accurate(found[name], truth, what=name)


def test_images_2_to_the_31_elements_apart(host):
    drawn = cast(layer(2, 8, 5, 9), torch.float16)
    expected = ops.deform_conv2d(**drawn)
    output = torch.empty_like(expected)
    tensors = [host.far_apart(drawn["input"]), *(drawn[name] for name in ("offset", "weight", "bias", "mask"))]
    _native.deform_conv2d(tensors, ((1, 1), (1, 1, 1, 1), (1, 1)), output)
    assert_identical(output, expected)
