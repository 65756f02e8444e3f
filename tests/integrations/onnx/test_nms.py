import math

import pytest
import torch

from boxwood import ops
from tests.contract.cases import multiclass_nms, nms
from tests.integrations.onnx.exported import Exported, assert_all_agree, export_error
from tests.support.accuracy import assert_identical

# The float32 nearest to k / 10 is above it, equal to it or below it, so an IoU of k / 10 drops a box or does not.
KEPT_AT_TENTHS = {1: [0], 3: [0], 5: [0, 1], 7: [0, 1]}


def suppressed(boxes, scores, idxs, fine_boxes, fine_scores):
    return {threshold: ops.nms(boxes, scores, threshold) for threshold in [0.0, 0.1, 0.3, 0.5, 0.7, 7.0]} | {
        "labels": ops.batched_nms(boxes, scores, idxs, 1 / 3),
        "float labels": ops.batched_nms(boxes, scores, idxs.float(), 0.5, 0.3, 5),
        "half scores": ops.nms(boxes, fine_scores.half(), 1.0, 0.3),
        "no output": ops.batched_nms(boxes, scores, idxs, 0.5, max_output=0),
        "no score passes": ops.batched_nms(boxes, scores, idxs, 0.5, math.inf),
        "dynamic limit": ops.batched_nms(boxes, scores, idxs, 0.5, max_output=boxes.shape[0] // 3),
        "float64 scores": ops.nms(boxes, fine_scores, 0.5),
        "negative": ops.batched_nms(boxes, scores, idxs, -0.1),
        "float64 boxes": ops.nms(fine_boxes, scores, 0.1),
    }


def candidates(boxes, scores=None, idxs=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    scores = torch.ones(len(boxes)) if scores is None else torch.as_tensor(scores)
    return {
        "boxes": boxes,
        "scores": scores,
        "idxs": torch.zeros(len(boxes), dtype=torch.int64) if idxs is None else torch.as_tensor(idxs),
        "fine_boxes": boxes.double(),
        "fine_scores": scores.double() + 1e-12 * torch.arange(len(boxes), dtype=torch.float64),
    }


@pytest.fixture(scope="module")
def nms_model():
    return Exported(suppressed, candidates(nms.clustered(20)), candidates(nms.clustered(30)), optimize=False)


@pytest.mark.parametrize("scene", ["few", "crowded", "huge", "vanishing areas", "lattice", "degenerate"])
def test_nms_with_tied_scores_and_odd_boxes(nms_model, scene):
    boxes = nms.SCENES[scene]()
    levels = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.3, 0.3001, 0.9, -2.0])
    scores, idxs = levels[torch.randint(len(levels), (len(boxes),))], torch.randint(-2, 3, (len(boxes),)) * 2**40
    actual, expected = nms_model.both(**candidates(boxes, scores, idxs))
    for name in expected.keys() - {"negative", "float64 boxes"}:
        assert_identical(actual[name], expected[name], name)


@pytest.mark.parametrize("count", [0, 1])
def test_nms_of_hardly_any_boxes(nms_model, count):
    assert_all_agree(nms_model, **candidates(nms.clustered(count)))


@pytest.mark.parametrize("k", KEPT_AT_TENTHS)
def test_iou_equal_to_the_threshold(nms_model, k):
    kept = nms_model(**candidates([[0, 0, 10, 1], [0, 0, k, 1]]))[k / 10]
    assert kept.tolist() == KEPT_AT_TENTHS[k]


def test_labels_are_compared_exactly(nms_model):
    arguments = candidates([[-40, -40, 6, 6]] * 3 + [[0, 0, 1e9, 1e9]], idxs=[2**60, 2**60 + 1, 2**60, 0])
    assert nms_model(**arguments)["labels"].tolist() == [0, 1, 3]


def test_inverted_boxes_are_not_turned_upright(nms_model):
    assert nms_model(**candidates([[0, 0, 4, 4], [4, 4, 0, 0], [4, 0, 0, 4]]))[0.5].tolist() == [0, 1, 2]


def test_negative_threshold_keeps_one_box_of_each_label(nms_model):
    actual, expected = nms_model.both(**candidates(nms.clustered(50), torch.rand(50), torch.arange(50) % 4))
    assert len(expected["negative"]) == 4
    assert_identical(actual["negative"], expected["negative"])
    actual, expected = nms_model.both(**candidates([[1, 1, 1, 1], [2, 2, 2, 2]]))
    assert (actual["negative"].tolist(), expected["negative"].tolist()) == ([0], [0, 1])


def test_float64_boxes_have_a_float32_iou(nms_model):
    actual, expected = nms_model.both(**candidates([[0, 0, 10, 1], [0, 0, 1, 1]]))
    assert (actual["float64 boxes"].tolist(), expected["float64 boxes"].tolist()) == ([0], [0, 1])


def test_another_metric_is_refused():
    arguments = {"boxes": nms.clustered(5), "scores": torch.rand(5)}
    error = export_error(lambda boxes, scores: ops.nms(boxes, scores, 0.5, metric="ios"), arguments)
    assert "NMS by 'ios' has no standard ONNX form" in error


def detections(boxes, scores):
    return {
        (shared, agnostic, threshold): ops.multiclass_nms(
            boxes[:, :, 0] if shared else boxes, scores, 0.3, 12, threshold, agnostic
        )
        for shared, agnostic, threshold in [(1, False, None), (1, True, 0.25), (0, False, 0.25), (0, True, None)]
    } | {
        "xywh": ops.multiclass_nms(boxes, scores, 0.3, 12, fmt="xywh"),
        "yolo": ops.multiclass_nms(boxes[:, :, 0], scores, 0.3, 12, 0.25, fmt="cxcywh", best_class=True),
    }


def test_multiclass_nms_in_each_form():
    def head(*sizes):
        return multiclass_nms.head(*sizes, side=60, per_class=True)

    model = Exported(detections, head(2, 20, 3), head(3, 30, 5), optimize=False)
    levels = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.25, 0.3, 0.3, 0.9, -2.0])
    for sizes in [(3, 40, 4), (1, 2, 2), (2, 9, 1), (1, 1, 30)]:
        arguments = head(*sizes)
        assert_identical(*model.both(**arguments))
        assert_identical(*model.both(**arguments | {"scores": levels[torch.randint(len(levels), sizes)]}))
