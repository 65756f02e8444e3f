"""The edges of `nms_rotated`, `multiclass_nms` and `soft_nms`."""

from math import exp, inf, nan

import pytest
import torch

from benches import workloads
from boxwood import InputError, ops
from tests.contract.cases import nms
from tests.contract.cases.roi_align_rotated import rotated
from tests.references import multiclass_nms, soft_nms
from tests.references import nms as reference
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.settings import torch_threads
from tests.support.stand_in import also_on_stand_in, not_on_stand_in


@also_on_stand_in
class TestRotated:
    @pytest.mark.parametrize("threshold", [-0.5, 0, 0.1, 0.3, 1 / 3, 0.5, 0.7, 1])
    def test_upright_boxes_are_plain_nms_even_on_ties(self, threshold):
        boxes, scores = nms.lattice(), torch.rand(900)
        assert_identical(ops.nms_rotated(rotated(boxes, 0), scores, threshold), ops.nms(boxes, scores, threshold))

    @pytest.mark.parametrize("threshold", [0.5, *map(not_on_stand_in, [0.1, 0.49, 0.7])])
    def test_recorded_detections_follow_box_iou_rotated(self, threshold):
        boxes, scores, _ = workloads.recorded("mtcnn_astronaut_rotated")
        boxes, scores = boxes[::2], scores[::2]
        table, rows = ops.box_iou_rotated(boxes, boxes).numpy(), torch.arange(len(boxes))[:, None]

        def iou(box, others):
            return table[int(box[0]), others[:, 0].astype(int)]

        expected = reference.suppress(rows, scores, 0 * scores, threshold, None, None, iou)
        assert_identical(ops.nms_rotated(boxes, scores, threshold), expected)

    def test_twins_with_sides_swapped_or_another_label(self):
        boxes = torch.tensor([[5.0, 7, 60, 20, 30], [5, 7, 20, 60, 120], [5, 7, 60, 20, 30]])
        assert ops.nms_rotated(boxes, torch.ones(3), 0.99).tolist() == [0]
        assert ops.nms_rotated(boxes, torch.ones(3), 0.99, torch.tensor([0, 0, 1])).tolist() == [0, 2]

    @pytest.mark.parametrize(("column", "value"), [(0, nan), (1, inf), (2, 0), (3, -1), (4, nan), (4, inf)])
    def test_bad_boxes_neither_suppress_nor_are_suppressed(self, column, value):
        boxes = torch.tensor([[5.0, 7, 60, 20, 30]]).repeat(4, 1)
        boxes[::2, column] = value
        assert ops.nms_rotated(boxes, torch.ones(4), 0).tolist() == [0, 1, 2]


@pytest.mark.parametrize("best_class", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("scores", ["random", "tied", "rising", "nan"])
@pytest.mark.parametrize("side", [20, 5000], ids=["heaped", "apart"])
def test_threads_that_share_an_image_find_what_one_does(best_class, transposed, scores, side):
    """Of heaped boxes so few are kept that the first shortlist is not enough."""
    count, drawn = 60_001, torch.rand(1, 60_001, 7)
    rising = torch.linspace(0, 1, drawn.numel()).view_as(drawn)
    scores = {"random": drawn, "tied": drawn.round(), "rising": rising, "nan": drawn.where(drawn < 0.9, nan)}[scores]
    corners, scores = side * torch.rand(1, count, 2), scores.mT.contiguous().mT if transposed else scores
    found = []
    for threads in (1, 3):
        with torch_threads(threads):
            boxes = torch.cat([corners, corners + 100], 2)
            found.append(ops.multiclass_nms(boxes, scores, 0.5, 50, best_class=best_class))
    assert_identical(*found)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("count", "classes"), [(4_101, 7), (2_048, 1), (300, 300)])
def test_each_box_takes_the_first_of_its_best_classes(count, classes, transposed, dtype):
    scores = (torch.rand(1, count, classes) * 9).round().to(dtype)
    scores[0, 3::50, classes // 2 :], scores[0, 7::50] = nan, -inf
    corners = 2 * torch.arange(float(count)).expand(1, 2, count).mT
    given = scores.mT.contiguous().mT if transposed else scores
    indices, labels, _ = ops.multiclass_nms(torch.cat([corners, corners + 1], 2), given, 0.5, count, best_class=True)
    best, expected = scores.max(2)
    assert_identical(indices, best.argsort(descending=True, stable=True))
    assert_identical(labels, expected.gather(1, indices))


@also_on_stand_in
class TestMulticlass:
    @pytest.mark.parametrize("class_agnostic", [False, True])
    @pytest.mark.parametrize("threshold", [0.001, 0.25])
    def test_transposed_head_of_recorded_detections(self, threshold, class_agnostic):
        head = workloads.detector_head(1).mT.contiguous()
        arguments = head[:, :4].mT, head[:, 4:].mT, 0.5, 300, threshold, class_agnostic
        assert_identical(ops.multiclass_nms(*arguments), multiclass_nms.multiclass_nms(*arguments))

    @pytest.mark.parametrize("score", [0.5, nan, inf, -inf])
    @pytest.mark.parametrize("transposed", [False, True])
    def test_ties_go_to_the_lower_box_then_class(self, score, transposed):
        boxes = (10 * torch.arange(6000)[:, None] + torch.tensor([0.0, 0, 5, 5]))[None]
        scores = torch.full((1, 3, 6000), score).mT
        indices, labels, counts = ops.multiclass_nms(boxes, scores if transposed else scores.contiguous(), 0.5, 5)
        assert (indices.tolist(), labels.tolist(), counts.tolist()) == ([[0, 0, 0, 1, 1]], [[0, 1, 2, 0, 1]], [5])

    def test_images_are_padded_apart(self):
        boxes = torch.tensor([0.0, 0, 5, 5]).expand(3, 2, 4)
        scores = torch.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.1, 0.1], [0.1, 0.1]], [[0.1, 0.7], [0.1, 0.8]]])
        indices, labels, counts = ops.multiclass_nms(boxes, scores, 0.5, 3, 0.1)
        assert indices.tolist() == [[0, 1, -1], [-1, -1, -1], [1, -1, -1]]
        assert labels.tolist() == [[0, 1, -1], [-1, -1, -1], [1, -1, -1]]
        assert counts.tolist() == [2, 0, 1]
        assert ops.multiclass_nms(boxes, scores, 0.5, 3, 0.1, class_agnostic=True)[2].tolist() == [1, 0, 1]

    @pytest.mark.parametrize("shape", [(2, 0, 3), (2, 3, 0)])
    @pytest.mark.parametrize("class_agnostic", [False, True])
    def test_no_candidates(self, shape, class_agnostic):
        results = ops.multiclass_nms(torch.ones(2, shape[1], 4), torch.ones(shape), 0.5, 2, None, class_agnostic)
        assert [result.tolist() for result in results] == [[[-1, -1]] * 2, [[-1, -1]] * 2, [0, 0]]

    def test_vmap(self):
        boxes, scores = nms.clustered(40, 100)[None], torch.rand(3, 1, 40, 2)
        batched = torch.func.vmap(lambda scores: ops.multiclass_nms(boxes, scores, 0.5, 9))(scores)
        assert_identical([r[:, 0] for r in batched], ops.multiclass_nms(boxes.expand(3, -1, -1), scores[:, 0], 0.5, 9))


class TestSoft:
    # The second overlaps the first by a half, and the third is apart.
    BOXES = torch.tensor([[0.0, 0, 4, 1], [0, 0, 2, 1], [9, 9, 10, 10]])

    @pytest.mark.parametrize(
        ("options", "indices", "scores"),
        [
            ({}, [0, 2, 1], [1, 0.5, 0.375]),
            ({"iou_threshold": 0.5}, [0, 2, 1], [1, 0.5, 0.375]),
            ({"iou_threshold": 0.51}, [0, 1, 2], [1, 0.75, 0.5]),
            ({"score_threshold": 0.375}, [0, 2, 1], [1, 0.5, 0.375]),
            ({"score_threshold": 0.376}, [0, 2], [1, 0.5]),
            ({"method": "gaussian", "iou_threshold": 0.9}, [0, 2, 1], [1, 0.5, 0.75 * exp(-0.5)]),
            ({"method": "gaussian", "sigma": 2}, [0, 1, 2], [1, 0.75 * exp(-0.125), 0.5]),
            ({"idxs": torch.tensor([3, 4, 3])}, [0, 1, 2], [1, 0.75, 0.5]),
        ],
        ids=str,
    )
    def test_by_hand(self, options, indices, scores):
        picked = ops.soft_nms(self.BOXES, torch.tensor([1, 0.75, 0.5]), **options)
        assert picked[0].tolist() == indices
        assert picked[1].tolist() == pytest.approx(scores)

    @pytest.mark.parametrize("method", ["linear", "gaussian"])
    @pytest.mark.parametrize("labelled", [False, True])
    def test_recorded_detections(self, method, labelled):
        boxes, scores, labels = (tensor[:5000] for tensor in workloads.recorded("detr_mosaic_multilabel"))
        options = {"method": method, "idxs": labels if labelled else None}
        actual, expected = ops.soft_nms(boxes, scores, **options), soft_nms.soft_nms(boxes, scores, **options)
        assert_identical(actual[0], expected[0])
        assert_accurate(actual[1], expected[1])

    def test_scores_that_are_not_finite(self):
        boxes = self.BOXES[[0, 0, 2, 2, 1]]
        indices, scores = ops.soft_nms(boxes, torch.tensor([inf, inf, 0.5, nan, -inf]), score_threshold=-inf)
        assert indices.tolist() == [3, 0, 1, 2]
        torch.testing.assert_close(scores, torch.tensor([nan, inf, 0, 0]), equal_nan=True)

    def test_nan_threshold(self):
        with pytest.raises(InputError, match="iou_threshold"):
            ops.soft_nms(self.BOXES, torch.ones(3), nan)
