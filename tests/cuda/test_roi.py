"""The edges of the RoI operators on the stand-in device."""

from math import inf, nan

import pytest
import torch

from boxwood import _native, ops
from tests.cuda.adoption import adopt
from tests.ops.roi import test_edges, test_multi_scale_roi_align, test_position_sensitive, test_roi_align, test_roi_pool
from tests.ops.roi.test_edges import every_operator, pooled
from tests.support.accuracy import assert_accurate, assert_identical

adopt(
    globals(),
    test_edges,
    without=[
        "test_bad_image_index_names_the_row",
        "test_boxes_on_a_zero_batch",
        "test_offsets_past_2_to_the_31",
        "test_gradients_are_summed_in_float32",
        "test_forms_of_output_size",
        "test_module_is_torchvisions_from_outside",
    ],
)
adopt(globals(), test_roi_pool)
adopt(globals(), test_roi_align, without=["test_workloads_with_fewer_channels_and_rois"])
adopt(globals(), test_position_sensitive, without=["test_indivisible_channels"])
test_level_of_a_box = test_multi_scale_roi_align.test_level_of_a_box
test_maps_of_mixed_dtypes_and_layouts = (
    test_multi_scale_roi_align.test_result_is_like_the_first_map_and_each_gradient_like_its_own
)


@every_operator
@pytest.mark.parametrize("index", [-1, 2, nan, inf, -inf, 2**32, 1e30])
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
