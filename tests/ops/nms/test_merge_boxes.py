import math

import pytest
import torch

from boxwood import ops
from tests.ops.nms.test_variants import SCENES, specks
from tests.references.merge_boxes import merge_boxes
from tests.support.accuracy import assert_identical

GRID_SCENES = ["many kept", "all sizes", "huge", "strips", "vanishing areas", "far from the origin", "every size"]


def assert_as_reference(boxes, scores, *settings):
    expected = merge_boxes(boxes, scores, *settings)
    expected = expected[0].to(boxes.dtype), expected[1].to(scores.dtype), *expected[2:]
    assert_identical(ops.merge_boxes(boxes, scores, *settings), expected, str(settings))


@pytest.mark.parametrize("scene", GRID_SCENES)
@pytest.mark.parametrize("method", ["union", "weighted"])
@pytest.mark.parametrize(("metric", "threshold"), [("iou", 0.05), ("iou", 0.5), ("ios", 0.7)])
def test_the_grid_finds_the_best_group(scene, method, metric, threshold):
    boxes = SCENES[scene]()[:1200]
    assert_as_reference(boxes, torch.rand(len(boxes)), threshold, None, metric, method)


@pytest.mark.parametrize("method", ["union", "weighted"])
def test_large_boxes_over_many_better_small_ones(method):
    boxes = specks()[::2]
    assert_as_reference(boxes, 1 / (boxes[:, 2:] - boxes[:, :2]).prod(1), 0.5, None, "ios", method)


def test_a_weighted_group_is_found_where_it_has_moved_to():
    """Each box lies ahead of its group's box so far, and drags that along. Others are there to bring in the grid."""
    starts, weights = [0.0], 0.999 ** torch.arange(500.0).double()
    for count in range(1, 500):
        starts.append(float(torch.tensor(starts).double() @ weights[:count] / weights[:count].sum()) + 3)
    moving = torch.tensor([[x, 0, x + 10, 10] for x in starts]).double()
    still = torch.tensor([[20.0 * x, 50, 20 * x + 10, 60] for x in range(300)]).double()
    merged, _, _, groups = ops.merge_boxes(
        torch.cat([still, moving]), torch.cat([torch.full((300,), 2), weights]), 0.5, method="weighted"
    )
    assert (groups[300:] == 300).all()
    assert merged[300, 0] > 10


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_unions_keep_what_nms_keeps(metric):
    boxes = SCENES["degenerate"]()
    scores, labels = torch.randn(len(boxes)), torch.randint(2, (len(boxes),))
    scores[::50] = math.nan
    _, best, keep, groups = ops.merge_boxes(boxes, scores, 0.4, labels, metric)
    assert_identical(keep, ops.batched_nms(boxes, scores, labels, 0.4, metric=metric))
    assert_identical([best, labels[keep][groups]], [scores[keep], labels])


def test_a_group_with_no_weight_has_its_first_box():
    merged, scores, *_ = ops.merge_boxes(
        torch.tensor([[0, 0, 9, 9], [1, 1, 9, 9]]), torch.zeros(2), 0.5, method="weighted"
    )
    assert_identical([merged, scores], [torch.tensor([[0.0, 0, 9, 9]]), torch.zeros(1)])
