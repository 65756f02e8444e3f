"""What is particular to `ps_roi_align` and `ps_roi_pool`."""

import pytest
import torch

import boxwood.numpy
from boxwood import InputError, ops
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases.roi_align import scene
from tests.contract.oracle import evaluate
from tests.support.accuracy import assert_accurate
from tests.support.layouts import channels_last
from tests.support.stand_in import also_on_stand_in, not_on_stand_in

both = pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])


@also_on_stand_in
@both
def test_each_bin_reads_its_own_channel(name):
    channels = torch.arange(1.0, 25)
    output = getattr(ops, name)(channels[:, None, None].expand(1, 24, 9, 9), torch.tensor([[0.0, 1, 1, 7, 7]]), (2, 3))
    assert_accurate(output, channels.double().reshape(1, 4, 2, 3))


@both
@pytest.mark.parametrize(("library", "convert"), [(ops, torch.clone), (boxwood.numpy, torch.Tensor.numpy)])
@pytest.mark.parametrize("channels", [2, 3, 7, 15])
@pytest.mark.parametrize("count", [0, 1])
def test_indivisible_channels(name, library, convert, channels, count):
    with pytest.raises(InputError, match=r"input.*output_size|output_size.*input"):
        getattr(library, name)(convert(torch.zeros(1, channels, 5, 5)), convert(torch.zeros(count, 5)), (2, 3))


@also_on_stand_in
def test_adaptive_sampling_of_a_point_is_zero(features):
    arguments = {"input": features, "boxes": torch.tensor([[0.0, 2, 2, 2, 2]]), "output_size": 2}
    (output,), (gradient,) = evaluate(ops.ps_roi_align, arguments, ["input"])
    assert not output.any()
    assert not gradient.any()


@also_on_stand_in
@pytest.mark.parametrize(("x2", "y2"), [(13, 12), (14, 11), (14, 12), (30, 30)])
def test_ps_roi_pool_has_its_true_gradient_at_the_last_row_and_column(features, x2, y2):
    arguments = {"input": features, "boxes": torch.tensor([[1.0, 9, 8, x2, y2]]), "output_size": 1}
    (output,), (gradient,) = evaluate(ops.ps_roi_pool, arguments, ["input"], layout=torch.ones_like)
    weights = torch.zeros_like(features).double()
    weights[1, :, 8:11, 9:13] = 1 / 12
    assert_accurate(output.flatten(), (weights * features).sum((0, 2, 3)))
    assert_accurate(gradient, weights)


@also_on_stand_in
@both
@pytest.mark.parametrize(
    ("channels", "size", "count"),
    [(3, (41, 9), 60), (8, (41, 9), 60), (35, (20, 7), 60), not_on_stand_in(9, (5, 4), 6_000)],
    ids=["few channels", "an octet", "two blocks", "several rounds"],
)
def test_channels_last_map_is_read_by_rows(name, channels, size, count):
    """Bins reach across bands of rows. A NaN box and a NaN pixel spoil what they do in the other layout."""
    arguments = scene(2, channels * 12, *size, count, 14) | {"output_size": (3, 4)}
    arguments["boxes"][5, 2] = arguments["input"][1, 7, 3, 2] = torch.nan
    expected = evaluate(getattr(ops, name), cast(arguments, torch.float64), ["input"])
    actual = evaluate(getattr(ops, name), map_tensors(channels_last, cast(arguments, torch.float64)), ["input"])
    for got, truth in zip(tensors(actual), tensors(expected), strict=True):
        assert_accurate(got, truth)
