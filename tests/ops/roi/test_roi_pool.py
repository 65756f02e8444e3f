"""Which pixel `roi_pool` picks, and where its bins and those of `ps_roi_pool` lie."""

from math import inf, nan

import pytest
import torch
import torchvision  # noqa: F401 (registers its operators)

from boxwood import ops
from tests.contract.case import tensors
from tests.contract.oracle import evaluate
from tests.contract.recording import Recorder
from tests.references.roi_pool import roi_pool as reference
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.stand_in import also_on_stand_in, with_reference

# Rows 3 to 8 and columns 2 to 11 of image 1.
ROI = torch.tensor([[1.0, 2, 3, 11, 8]])


def one_bin(features):
    """Each channel's maximum over `ROI`, and the gradient of their sum. Inference must give the same."""
    arguments = {"input": features, "boxes": ROI, "output_size": 1}
    (output,), (gradient,) = evaluate(ops.roi_pool, arguments, ["input"], layout=torch.ones_like)
    torch.testing.assert_close(ops.roi_pool(**arguments), output, rtol=0, atol=0, equal_nan=True)
    return output.flatten(), gradient


def assert_picks(features, y, x):
    expected = torch.zeros_like(features)
    expected[1, :, y, x] = 1
    assert_identical(one_bin(features), (features[1, :, y, x], expected))


@also_on_stand_in
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_first_maximum_in_row_order_wins(features, dtype):
    features[1, :, [4, 4, 5, 8], [9, 10, 2, 11]] = 50
    assert_picks(features.to(dtype), 4, 9)


@also_on_stand_in
@pytest.mark.parametrize(("value", "dtype"), [(-1e300, torch.float64), *((-inf, dtype) for dtype in FLOATS)], ids=str)
def test_bin_of_very_low_values(features, value, dtype):
    assert_picks(features.to(dtype).fill_(value), 3, 2)


@also_on_stand_in
@pytest.mark.parametrize("value", [-inf, -3.0, inf])
@pytest.mark.parametrize(("y", "x"), [(3, 2), (5, 6), (8, 11)])
def test_nan_is_skipped(features, value, y, x):
    features.fill_(nan)[1, :, y, x] = value
    assert_picks(features, y, x)


@also_on_stand_in
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_bin_of_nan_is_nan(features, dtype):
    features[1, :, 3:9, 2:12] = nan
    assert one_bin(features.to(dtype))[0].isnan().all()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("grad_mode", [False, True])
def test_integer_argmax_is_made_only_for_a_gradient(features, autocast, requires_grad, grad_mode):
    features.requires_grad_(requires_grad)
    with torch.autocast("cpu", enabled=autocast), torch.set_grad_enabled(grad_mode), Recorder() as recorder:
        ops.roi_pool(features, ROI, 2)
    _output, *others = (tensor for tensor in tensors(recorder.results) if tensor.numel())
    assert [other.is_floating_point() for other in others] == [False] * (requires_grad and grad_mode)


@also_on_stand_in
@with_reference("roi_pool", ops.roi_pool, reference)
@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        pytest.param(0, 3, [2, 8], id="the end is included"),
        pytest.param(0, 2, [2, 4], id="bins overlap"),
        pytest.param(0.5, 2.5, [4, 8], id="halves round up"),
        pytest.param(-0.5, 0, [0, 1], id="negative halves round down"),
        pytest.param(0, 0.5 - 2**-25, [1, 1], id="just under a half"),
        pytest.param(2, 0, [4, 4], id="a side is at least 1"),
        pytest.param(2, 5, [8, 0], id="an empty bin is 0"),
    ],
)
def test_bins_along_one_axis(roi_pool, start, end, expected):
    output = roi_pool(torch.tensor([[[[1.0, 2, 4, 8]]]]), torch.tensor([[0.0, start, 0, end, 0]]), (1, 2))
    assert output.flatten().tolist() == expected


@also_on_stand_in
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("box_dtype", [*FLOATS, torch.int64], ids=str)
@pytest.mark.parametrize("listed", [False, True])
def test_edges_are_float32_unless_the_boxes_are_float64(dtype, box_dtype, listed):
    """7 * (29 / 7) is 29 in float32, and a little more in float64, where the last bin takes in pixel 29."""
    ramp = torch.arange(40, dtype=dtype).expand(1, 7, 2, 40)
    last = 29 if box_dtype == torch.float64 else 28
    for pool, end, expected in [
        (ops.roi_pool, 28, last),
        (reference, 28, last),
        (ops.ps_roi_pool, 29, (24 + last) / 2),
    ]:
        rois = torch.tensor([[0, 0, 0, end, 0]], dtype=box_dtype)
        output = pool(ramp, [rois[:, 1:]] if listed else rois, (1, 7))
        assert_accurate(output[0, 0, 0, -1:], torch.tensor([expected]).double())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("channels", "height", "width"), [(1, 90, 70), (3, 90, 70), (1, 3, 70_000), (1, 70_000, 20)])
def test_places_of_tied_maxima_in_few_channels(channels, height, width, dtype):
    input = torch.randint(9, (1, channels, height, width)).to(dtype)
    corners = (torch.rand(12, 2, 2).sort(1).values * torch.tensor([width, height])).flatten(1)
    boxes = torch.nn.functional.pad(torch.cat([corners, torch.tensor([[0, 0, width, height]])]), (1, 0)).to(dtype)
    expected = torch.ops.torchvision.roi_pool(input, boxes, 1.0, 8, 4)
    assert_identical(torch.ops.boxwood.roi_pool_with_argmax(input, boxes, (8, 4), 1.0), expected)
