import math

import pytest
import torch

from boxwood import ops
from tests.contract.cases import roi_align
from tests.integrations.onnx.exported import Exported, assert_agrees, assert_all_agree, typical_model
from tests.support.accuracy import assert_identical

PYRAMID = ops.MultiScaleRoIAlign(["a", "b", "c"], 2, 2, spatial_scales=[1, 1 / 4, 1 / 8], canonical_scale=16)


def pooled(input, boxes):
    pyramid = {"a": input, "b": input[:, :, ::4, ::4], "c": input[:, :, ::8, ::8]}
    maxima, argmax = torch.ops.boxwood.roi_pool_with_argmax(input, boxes, (7, 2), 0.5)
    return {
        "roi_align": ops.RoIAlign((3, 2), 0.5, -1)(input, boxes),
        "aligned": ops.roi_align(input, boxes, 2, 0.5, -1, aligned=True),
        "two samples": ops.roi_align(input, boxes, 2, 0.5, 2, aligned=True),
        "ps_roi_align": ops.ps_roi_align(input, boxes, (2, 4), 0.5),
        "ps_roi_align, two samples": ops.PSRoIAlign((4, 2), 0.5, 2)(input, boxes),
        "ps_roi_align, seven bins": ops.ps_roi_align(input[:, :7], boxes, (1, 7), 0.5, 1),
        "ps_roi_pool": ops.PSRoIPool((2, 4), 0.5)(input, boxes),
        "roi_pool": ops.RoIPool((7, 2), 0.5)(input, boxes),
        "float64 roi_pool": ops.roi_pool(input.double(), boxes, (7, 2), 0.5),
        "float64 boxes": ops.roi_pool(input, boxes.double(), (7, 2), 0.5),
        "maxima": maxima,
        "argmax": argmax,
        "pyramid": PYRAMID(pyramid, boxes, []),
    }


def scene(batch=2, height=12, width=14, count=40):
    arguments = roi_align.scene(batch, 8, height, width, count, 12)
    return {"input": arguments["input"], "boxes": arguments["boxes"]}


@pytest.fixture(scope="module")
def roi_model():
    return Exported(pooled, scene(height=20, width=22), scene(3, 30, 33, 50), optimize=False)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [0, 3, 2, 1, 4], [0, 1, 4, 3, 2], [0, 3, 4, 1, 2], [0, 1, 2, 1, 2]])
def test_upright_inverted_and_flat_rois(roi_model, order):
    """Whole coordinates put corners on halves, and samples on the very edge of the map."""
    arguments = scene(count=200)
    actual, expected = roi_model.both(input=arguments["input"], boxes=arguments["boxes"].round()[:, order])
    # Sevenths are rounded, which is the subject of the next test.
    for name in expected.keys() - {"ps_roi_align, seven bins"}:
        assert_agrees(actual[name], expected[name], name)


def test_position_sensitive_sample_at_the_edge_may_fall_on_either_side(roi_model):
    """The middle bin of each box has its one sample at x = 14, the map's width, but for rounding."""
    halves = torch.arange(1.0, 100)[:, None]
    boxes = torch.tensor([0, 29, 2, 29, 6]) + halves * torch.tensor([0, -1, 0, 1, 0])
    results = roi_model.both(input=torch.ones(1, 8, 12, 14), boxes=boxes)
    actual, expected = (result["ps_roi_align, seven bins"].flatten(1).round() for result in results)
    assert (actual != expected).any(0).nonzero().tolist() == [[3]]


def test_first_of_equal_maxima(roi_model):
    arguments = scene()
    actual, expected = roi_model.both(input=arguments["input"].round(), boxes=arguments["boxes"])
    assert_identical(actual["argmax"], expected["argmax"])


def test_bins_keep_their_number_of_samples(roi_model):
    """Bins of about two pixels, whose edges round so that they seem a little longer or shorter."""
    starts = 12 * torch.rand(300, 2)
    boxes = torch.cat([torch.zeros(300, 1), starts, starts + torch.tensor([16, 8])], 1)
    actual, expected = roi_model.both(input=scene()["input"], boxes=boxes)
    assert_agrees(actual["ps_roi_align"], expected["ps_roi_align"], "ps_roi_align")


def test_levels_change_at_the_same_area(roi_model):
    """Sides at every float32 around 4 and 8, where a box leaves the first and the second of these maps."""
    sides = torch.cat([(torch.tensor(side).view(torch.int32) + torch.arange(-40, 9).int()) for side in (4.0, 8.0)])
    boxes = torch.nn.functional.pad(sides.view(torch.float32)[:, None].expand(-1, 2), (3, 0))
    actual, expected = roi_model.both(input=scene()["input"], boxes=boxes)
    assert_agrees(actual["pyramid"], expected["pyramid"], "pyramid")


@pytest.mark.parametrize(
    ("column", "value"), [(0, -1), (0, 2), (0, math.nan), (1, math.nan), (2, -math.inf), (3, math.inf), (4, 2.0**30)]
)
def test_bad_row_is_nan(roi_model, column, value):
    arguments = scene(count=3)
    good = roi_model(**arguments)
    arguments["boxes"][1, column] = value
    for name, result in roi_model(**arguments).items():
        assert (result[1] == -1 if name == "argmax" else result[1].isnan()).all(), name
        assert_identical(result[::2], good[name][::2], name)


def test_pixel_that_is_not_finite_spreads_to_bins_that_give_it_no_weight(roi_model):
    input = torch.ones(1, 8, 12, 14)
    input[:, :, 0, 0] = math.inf
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 100, 100, 120, 120]]))
    assert (expected["roi_align"] == 0).all()
    assert actual["roi_align"].isnan().all()
    input[:, :, 3, 4] = math.nan
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 0, 2, 8, 6]]))
    assert (expected["ps_roi_pool"] == 1).all()
    assert actual["ps_roi_pool"].isnan().any()


def test_maximum_of_pixels_that_are_not_finite(roi_model):
    boxes = torch.tensor([[0.0, 0, 0, 6, 12]])
    actual, expected = roi_model.both(input=torch.full((1, 8, 12, 14), -math.inf), boxes=boxes)
    assert (expected["roi_pool"] == -math.inf).all()
    assert (actual["roi_pool"] == torch.finfo().min).all()
    assert_identical(actual["float64 roi_pool"], expected["float64 roi_pool"])
    input = torch.ones(1, 8, 12, 14)
    input[..., 1::2] = math.nan
    actual, expected = roi_model.both(input=input, boxes=boxes)
    assert (expected["roi_pool"] == 1).all()
    assert actual["roi_pool"].isnan().any()
    assert_identical(actual["float64 roi_pool"], expected["float64 roi_pool"])


def test_roi_pool_has_float32_edges(roi_model):
    """A side of 29 in 7 bins."""
    input = torch.arange(40.0)[:, None].expand(1, 8, 40, 14).contiguous()
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 0, 0, 6, 56]]))
    assert not torch.equal(expected["float64 boxes"], expected["roi_pool"])
    assert_identical(actual["float64 boxes"], expected["roi_pool"])


def test_adaptive_samples_of_a_huge_box_are_not_bounded_by_the_map():
    arguments = roi_align.CASE.typical(0) | {"boxes": torch.tensor([[0, 0, 0, 1e9, 1e9]])}
    assert ops.roi_align(**arguments).isfinite().all()
    with pytest.raises(Exception, match="while running RoiAlign"):
        typical_model("roi_align")(**arguments)


def test_lists_of_boxes_and_features_that_require_grad():
    def function(input, boxes):
        return {
            "roi_pool": ops.roi_pool(input, boxes, 3),
            "bfloat16": ops.roi_pool(input.bfloat16(), boxes[:1], 3).float(),
            "empty list": ops.roi_align(input, [], 3),
        }

    def listed(*counts):
        boxes = [scene(count=count)["boxes"][:, 1:].long() for count in counts]
        return {"input": scene()["input"].bfloat16().float().requires_grad_(), "boxes": boxes}

    model = Exported(function, listed(4, 5), listed(6, 7))
    assert "TopK" not in {node.op_type for node in model.model.graph.node}, "the argmax is computed but never read"
    for counts in [(9, 2), (0, 3), (0, 0)]:
        assert_all_agree(model, **listed(*counts))
