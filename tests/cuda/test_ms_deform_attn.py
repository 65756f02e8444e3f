"""What deformable attention does only on a GPU."""

from unittest import mock

import pytest
import torch

from boxwood import ops
from tests.contract.case import cast
from tests.contract.cases.ms_deform_attn import CASE, layer
from tests.contract.oracle import Oracle, evaluate
from tests.cuda import standin
from tests.ops.ms_deform_attn import test_ms_deform_attn
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("points", [3, [1, 4]], ids=str)
def test_deterministic_backward(host, dtype, points):
    host.is_deterministic = True
    Oracle(CASE, cast(layer(points=points), dtype)).check()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_shapes_on_the_device(host, dtype):
    host.keeps_shapes_on_the_cpu = False
    arguments = layer()
    Oracle(CASE, arguments | {"spatial_shapes": arguments["spatial_shapes"].to(dtype)}).check()


@pytest.mark.parametrize("second", [(3, 3), (1, 2), (0, 6), (-3, -2), (2**32 + 3, 2), (2**62, 2**62), (2**63 - 1, -6)])
def test_bad_shapes_on_the_device_give_nan_and_no_gradient(host, second):
    host.keeps_shapes_on_the_cpu = False
    output, *gradients = test_ms_deform_attn.results(layer() | {"spatial_shapes": torch.tensor([(5, 6), second])})
    assert output.isnan().all()
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels", [4, 36, 37])
def test_partial_last_block_round_and_team(dtype, channels):
    Oracle(CASE, cast(layer(queries=35, heads=2, channels=channels, points=[9, 2]), dtype)).check()


@pytest.mark.parametrize("name", CASE.differentiable)
def test_one_gradient_alone(name):
    arguments = layer()
    expected = evaluate(CASE.function, arguments, CASE.differentiable)[1][CASE.differentiable.index(name)]
    assert_identical(evaluate(CASE.function, arguments, [name])[1], [expected])


def test_dense_float32_gradient_is_summed_in_place_by_one_launch():
    with standin.recorded() as calls:
        test_ms_deform_attn.results(layer())
    assert [call.kernel for call in calls if call.kernel] == ["attention_f32", "attention_backward_f32"]


@pytest.mark.parametrize("axis", [0, 1], ids=["images", "pixels"])
def test_offsets_past_2_to_the_31(host, axis):
    value, shapes, locations, weights, _ = cast(layer(shapes=[(1, 2)]), torch.float16).values()
    expected = ops.ms_deform_attn(value, shapes, locations, weights)
    far = host.far_apart(value.transpose(0, axis))
    far.twin = far.twin.transpose(0, axis)

    def place(tensor, copy=host.copy_of):
        return far if tensor.data_ptr() == value.data_ptr() else copy(tensor)

    with mock.patch.object(host, "copy_of", place), standin.recorded() as calls:
        actual = ops.ms_deform_attn(value, shapes, locations, weights)
    assert [call.kernel for call in calls if call.kernel] == [["attention_f16", "attention_any"][axis]]
    assert_accurate(actual, expected.double())
