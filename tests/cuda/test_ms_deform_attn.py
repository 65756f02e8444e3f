"""What deformable attention does only on a GPU."""

import pytest
import torch

from tests.contract.case import cast
from tests.contract.cases.ms_deform_attn import CASE, layer
from tests.contract.oracle import Oracle
from tests.ops.ms_deform_attn import test_ms_deform_attn
from tests.support.accuracy import FLOATS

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
    output, *gradients = test_ms_deform_attn.results(layer() | {"spatial_shapes": [(5, 6), second]})
    assert output.isnan().all()
    assert not any(gradient.any() for gradient in gradients)
