"""What `deform_conv2d` does only on a GPU, with both forms of its backward."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from boxwood import ops
from boxwood._torch.cuda import TorchHost
from tests.contract.case import cast, map_tensors
from tests.contract.cases.deform_conv2d import CASE, layer
from tests.contract.oracle import Oracle, laid_out
from tests.cuda import standin
from tests.ops.deform_conv2d import test_deform_conv2d
from tests.ops.deform_conv2d.test_deform_conv2d import KINDS, results
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.layouts import channels_last, spaced, transposed
from tests.support.pairwise import pairwise

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]
NARROW = {"channels": 6, "filters": 4, "groups": 2, "offset_groups": 3}
# Layers whose backward takes `deform_gradients_wide`.
WIDE = {
    "one group": {"channels": 128, "filters": 5, "groups": 1, "offset_groups": 1},
    "groups": {"channels": 128, "filters": 6, "groups": 2, "offset_groups": 1},
    "offset groups": {"channels": 128, "filters": 3, "groups": 1, "offset_groups": 2},
}
HALVES = [torch.float16, torch.bfloat16]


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


@pairwise(kind=WIDE, layout=[torch.clone, channels_last], dtype=[*HALVES, torch.float32], whole=[False, True])
def test_wide_backward(kind, layout, dtype, whole):
    arguments = layer(2, size=(5, 7), **kind)
    if whole:
        arguments["offset"].round_()
    with standin.recorded() as calls:
        Oracle(CASE, map_tensors(layout, cast(arguments, dtype))).check()
    assert any(call.kernel and call.kernel.startswith("deform_gradients_wide") for call in calls)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_edges_of_wide_backward(dtype):
    def arguments():
        return cast(layer(2, 64, 3, (4, 5)), dtype)

    test_deform_conv2d.test_each_gradient_alone(arguments())
    test_deform_conv2d.test_every_offset_nan(arguments())
    test_deform_conv2d.test_samples_outside_the_map_read_no_pixel(arguments(), torch.nan)


@pytest.mark.parametrize("channels", [3, 64])
def test_sample_at_minus_one_takes_nothing_from_the_map(channels):
    """Its slope reads the first row, in the same pass that samples for the weight's gradient."""
    input, offset = torch.full((1, channels, 1, 1), torch.inf), torch.tensor([-1.0, 0]).view(1, 2, 1, 1)
    found = results(layer(1, channels, 2, 1, kernel=1, padding=0) | {"input": input, "offset": offset})
    assert not found["weight"].any()
    assert not found["input"].any()


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize(
    ("lowered", "autocast", "can_multiply", "is_half"),
    [
        (["input", "weight"], False, True, True),
        (["input"], True, True, True),
        (["input"], False, True, False),
        (["weight"], True, True, False),
        (["input", "weight"], False, False, False),
    ],
)
def test_operands_of_the_products(host, half, lowered, autocast, can_multiply, is_half):
    host.multiplies_halves = can_multiply
    drawn = layer(2, 16, 8, (6, 7))
    drawn["weight"] = drawn["weight"].to(half).float()
    drawn |= {name: drawn[name].to(half) for name in lowered}
    truth = results(cast(drawn, torch.float64), CASE.peer, precision=half)
    with mock.patch.object(host, "matmul", wraps=host.matmul) as matmul, torch.autocast("cpu", half, autocast):
        found = results(drawn, precision=half)
    factor = str(half if is_half else torch.float32).removeprefix("torch.")
    dtypes = [[dtype for _, dtype, *_ in call.args[:3]] for call in matmul.call_args_list]
    assert dtypes == 3 * [[factor, factor, "float32"]]
    # Nothing is rounded on the way to these, and they are float32.
    for name in ("offset", "mask", "bias"):
        assert_accurate(found[name], truth[name], what=name)
    assert_accurate(found["output"], truth["output"])


@pytest.mark.parametrize("accumulate", [False, True])
def test_torch_multiplies_within_its_buffers(accumulate):
    a, b, c = (torch.randn(30).double() for _ in range(3))
    expected = c.clone()
    expected[6:18].view(3, 2, 2).mul_(accumulate).add_(
        torch.einsum("gik,gjk->igj", a.view(2, 3, 5), b[:20].view(2, 2, 5))
    )
    places = ([2, 3, 5], [15, 5, 1], 0), ([2, 5, 2], [10, 1, 5], 0), ([2, 3, 2], [2, 4, 1], 6)
    operands = [(each.view(torch.uint8), "float64", *place) for each, place in zip((a, b, c), places, strict=True)]
    TorchHost().matmul(*operands, accumulate)
    assert_accurate(c, expected)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_torch_is_asked_for_float32_products_of_halves(half):
    """torch has that overload only for CUDA, so the call is just recorded."""

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is not torch.ops.aten.baddbmm.dtype_out:
                return operator(*args, **kwargs or {})
            seen.append([args[0] is kwargs["out"], args[1].dtype, args[2].dtype, args[3], kwargs["beta"]])
            return kwargs["out"]

    seen, dtype = [], getattr(torch, half)
    operands = [(torch.empty(16, dtype=torch.uint8), each, [1, 2, 2], [4, 2, 1], 0) for each in (half, half, "float32")]
    with Recorder(), torch.autocast("cpu"):
        TorchHost().matmul(*operands, False)
    assert seen == [[True, dtype, dtype, torch.float32, 0]]


@pairwise(layout=[torch.clone, channels_last, transposed, spaced], dtype=FLOATS)
def test_copies_of_several_tiles(layout, dtype):
    """There are also enough pixels for the bias to be summed in two stages."""
    arguments = cast(layer(2, 67, 70, (2, 67), kernel=1, padding=0), dtype)
    Oracle(CASE, arguments).check(laid_out(CASE.function, layout), layout=layout)


@pairwise(kernel=[(1, 2), (3, 1), (3, 3), (4, 8), (3, 11)], channels=[2, 67], dtype=FLOATS)
def test_small_taps_are_transposed_by_their_own_kernel(kernel, channels, dtype):
    """Once going forward and twice going back. With 67 channels, blocks begin within a filter and the last is short."""
    arguments = cast(layer(1, channels, 5, (9, 17), kernel=kernel, padding=0), dtype)
    Oracle(CASE, arguments).check()
    with standin.recorded() as calls:
        results(arguments)
    launches = sum(call.kernel.startswith("transpose_planes") for call in calls if call.kernel)
    assert launches == (3 if kernel[0] * kernel[1] <= 32 else 0)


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
    tensors = [host.far_apart(drawn["input"]), *(drawn[name] for name in ("offset", "weight", "bias", "mask"))]
    output = host.run("deform_conv2d", (*tensors, (1, 1), (1, 1, 1, 1), (1, 1)))
    assert_identical(output, expected)
