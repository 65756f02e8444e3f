"""What the RoI operators do only on a GPU."""

from math import inf, nan

import pytest
import torch

from boxwood import _native, ops
from tests.ops.roi.test_edges import every_operator, on_maps, pooled
from tests.support.accuracy import assert_accurate, assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


@on_maps(index=[-1, 2, nan, inf, -inf, 2**32, 1e30])
def test_bad_image_index_spoils_only_its_row(pool, features, rois, index):
    rois[3, 0] = index
    others = torch.arange(len(rois)) != 3
    output, gradient = pooled(pool, features, rois)
    assert output[3].isnan().all()
    assert_identical((output[others], gradient), pooled(pool, features, rois[others]))


@every_operator
def test_boxes_on_a_zero_batch_give_nan(pool, features, rois):
    output, _ = pooled(pool, features[:0], rois)
    assert len(output) == len(rois)
    assert output.isnan().all()


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_gradients_are_summed_in_float32(pool, dtype):
    """In the half types, a sum of equal terms stops growing by the 2,049th."""
    features, rois = torch.ones(1, 4, 4, 4, dtype=dtype), torch.tensor([[0.0, 0, 0, 2, 2]])
    once = pooled(pool, features.double(), rois)[1]
    assert_accurate(pooled(pool, features, rois.repeat(2500, 1))[1], 2500 * once)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("roi_align", (1.0, 2, False)), ("roi_pool", (1.0,)), ("ps_roi_align", (1.0, 2)), ("ps_roi_pool", (1.0,))],
)
def test_offsets_past_2_to_the_31(host, name, settings):
    features, rois = torch.randn(2, 8, 9, 9).half(), torch.tensor([[0.0, 1, 2, 7, 6], [1, 2, 1, 8, 8]])
    expected = getattr(ops, name)(features, rois, 2, *settings)
    output = torch.empty_like(expected)
    getattr(_native, name)(host.far_apart(features), rois, settings, output)
    assert_identical(output, expected)
