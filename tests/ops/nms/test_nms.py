"""The edges of `nms` and `batched_nms`."""

from math import inf, nan

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxwood.numpy
from benches import workloads
from boxwood import InputError, ops
from tests.contract.cases import batched_nms as batched_case
from tests.contract.cases import nms as nms_case
from tests.references import nms as reference
from tests.support.accuracy import FLOATS, assert_identical
from tests.support.processes import in_fork
from tests.support.settings import SIMD_LEVELS, simd_level
from tests.support.stand_in import also_on_stand_in, not_on_stand_in

SQUARE = [0, 0, 10, 10]


def disjoint(count):
    left = 20.0 * torch.arange(1, count + 1)
    return torch.stack([left, torch.zeros(count), left + 10, torch.full((count,), 10.0)], 1)


def one_class(boxes, scores, *args, **options):
    return ops.batched_nms(boxes, scores, torch.zeros(len(boxes), dtype=torch.int64), *args, **options)


@pytest.fixture(params=[ops.nms, one_class])
def nms(request):
    return request.param


@pytest.fixture(params=[SIMD_LEVELS[0], *map(not_on_stand_in, SIMD_LEVELS[1:])])
def _each_simd_level(request):
    with simd_level(request.param):
        yield


# On a GPU, 70 boxes fill the first word of the mask.
@pytest.fixture(params=[0, 70, not_on_stand_in(500)], ids=["alone", "after a few", "after many"])
def survivors(request, nms, _each_simd_level):
    """Which of some boxes, best first, are kept, after unrelated boxes have filled the list or grid of kept ones."""
    crowd = request.param

    def survivors(boxes, threshold, dtype=torch.float32):
        boxes = torch.cat([disjoint(crowd).to(dtype), torch.tensor(boxes, dtype=dtype)])
        kept = nms(boxes, -torch.arange(len(boxes)).float(), threshold).tolist()
        assert kept[:crowd] == list(range(crowd))
        return [index - crowd for index in kept[crowd:]]

    return survivors


@also_on_stand_in
def test_float32_iou_is_compared_with_a_float64_threshold(survivors):
    assert [k for k in range(1, 10) if survivors([[0, 0, 10, 1], [0, 0, k, 1]], k / 10) == [0, 1]] == [5, 7, 9]


@also_on_stand_in
def test_float64_boxes_have_a_float64_iou(survivors):
    for k in range(1, 10):
        assert survivors([[0, 0, 10, 1], [0, 0, k, 1]], k / 10, torch.float64) == [0, 1]
        assert survivors([[0, 0, 10, 1], [0, 0, k + 1e-12, 1]], k / 10, torch.float64) == [0]


@also_on_stand_in
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_iou_is_exact_to_the_last_bit(survivors, dtype):
    """A fused multiply-add, a reciprocal or a rearranged comparison each change some of these."""
    for pair in (torch.tensor(SQUARE) + 4 * torch.rand(40, 2, 4, dtype=dtype)).numpy():
        iou = float(reference.iou(pair[0], pair[1:])[0])
        assert survivors(pair.tolist(), iou, dtype) == [0, 1]
        assert survivors(pair.tolist(), np.nextafter(iou, 0), dtype) == [0]


@also_on_stand_in
def test_a_dropped_box_suppresses_nothing(survivors):
    assert survivors([[0, 0, 10, 10], [0, 3, 10, 13], [0, 6, 10, 16]], 0.5) == [0, 2]


@also_on_stand_in
def test_minus_zero_is_a_threshold_of_zero(nms):
    boxes = torch.cat([disjoint(700), torch.tensor([[0, 100, 9000, 9000], [50, 200, 60, 210.0]])])
    assert nms(boxes, -torch.arange(702.0), -0.0).tolist() == list(range(701))


@also_on_stand_in
def test_threshold_zero_spares_boxes_that_only_touch(survivors):
    assert survivors([SQUARE, [0, 10, 10, 20], [-10, -10, 0.01, 0.01]], 0.0) == [0, 1]


@also_on_stand_in
@pytest.mark.parametrize("threshold", [1.0, 2.0, inf])
def test_threshold_of_one_or_more_keeps_twins(survivors, threshold):
    assert survivors([SQUARE, SQUARE], threshold) == [0, 1]


@also_on_stand_in
@pytest.mark.parametrize("threshold", [0.0, 0.5])
def test_degenerate_boxes_neither_suppress_nor_are_suppressed(survivors, threshold):
    non_finite = [[nan, 0, 10, 10], [0, 0, 10, nan], [0, 0, inf, 10], [-inf, -inf, inf, inf], [nan] * 4]
    flat_or_inverted = [[5, 5, 5, 5], [0, 5, 10, 5], [10, 0, 0, 10], [10, 10, 0, 0]]
    for odd in non_finite + flat_or_inverted:
        assert survivors([odd, SQUARE, odd, SQUARE], threshold) == [0, 1, 2], odd


@also_on_stand_in
def test_negative_threshold_follows_the_formula(nms):
    """Disjoint boxes have an IoU of 0 and go; an IoU of NaN is above nothing."""
    boxes = torch.cat([disjoint(300), torch.tensor([[nan, 0, 1, 1], [5, 5, 5, 5]])])
    assert nms(boxes, -torch.arange(302.0), -0.1).tolist() == [0, 300]
    assert nms(torch.zeros(300, 4), torch.zeros(300), -0.1).tolist() == list(range(300))


@also_on_stand_in
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("repeats", [1, 300])
def test_order_is_nan_then_descending_then_index(nms, dtype, repeats):
    scores = torch.tensor([-0.0, 1, nan, 0.0, -inf, inf, -nan, -0.0, 1, -2], dtype=dtype).repeat(repeats)
    ranks = [3, 2, 0, 3, 5, 1, 0, 3, 2, 4] * repeats
    assert nms(disjoint(len(ranks)), scores, 0.5).tolist() == sorted(range(len(ranks)), key=ranks.__getitem__)


@also_on_stand_in
def test_float64_scores_are_not_rounded(nms):
    scores = torch.tensor([1, 1 + 1e-15, 1e300, 1e301], dtype=torch.float64)
    assert nms(disjoint(4), scores, 0.5).tolist() == [3, 2, 1, 0]
    assert nms(disjoint(4), scores, 0.5, score_threshold=1.0).tolist() == [3, 2, 1]


@also_on_stand_in
@pytest.mark.parametrize(("threshold", "kept"), [(0.5, [2]), (0.0, [2, 0]), (-inf, [2, 0, 3]), (inf, [])])
def test_score_threshold_is_strict(nms, threshold, kept):
    assert nms(disjoint(5), torch.tensor([0.5, nan, 0.75, 0, -inf]), 0.5, score_threshold=threshold).tolist() == kept


@pytest.mark.parametrize("name", ["nms", "batched_nms"])
def test_max_output_is_a_prefix_of_the_full_result(name):
    boxes, scores, labels = workloads.recorded("mtcnn_astronaut_dense")
    arguments = (boxes, scores, 0.5) if name == "nms" else (boxes, scores, labels, 0.5)
    full = getattr(ops, name)(*arguments)
    for count in (1, 2, 64, 100, 300, 3000, len(full) - 1, len(full), len(full) + 1, 2**62):
        assert_identical(getattr(ops, name)(*arguments, max_output=count), full[:count], f"the first {count}")


@also_on_stand_in
def test_columns_of_one_table(nms):
    boxes, scores, threshold = workloads.nms("frame")
    table = torch.column_stack([boxes, scores])
    assert_identical(nms(table[:, :4], table[:, 4], threshold), reference.nms(boxes, scores, threshold))


@also_on_stand_in
def test_error_says_what_was_expected_and_what_came(nms):
    with pytest.raises(InputError, match=r"boxes.*4.*17, 3"):
        nms(torch.zeros(17, 3), torch.zeros(17), 0.5)


@also_on_stand_in
def test_scratch_that_cannot_be_allocated_is_an_exception():
    def attempt():
        with pytest.raises((MemoryError, RuntimeError)):
            ops.nms(torch.tensor([SQUARE]).float().expand(2**50, 4), torch.ones(1).expand(2**50), 0.5)

    in_fork(attempt)


@pytest.mark.parametrize(
    ("name", "overall", "per_label"),
    [("detr_coffee_tta", 36, 46), ("detr_mosaic_multilabel", 601, 2527), ("mtcnn_astronaut_dense", 6232, 8165)],
)
def test_recorded_detections(name, overall, per_label):
    boxes, scores, labels = workloads.recorded(name)
    kept, kept_per_label = ops.nms(boxes, scores, 0.5), ops.batched_nms(boxes, scores, labels, 0.5)
    assert (len(kept), len(kept_per_label)) == (overall, per_label)
    assert_identical(kept, nms_case.peer(boxes, scores, 0.5))
    assert_identical(kept_per_label, batched_case.peer(boxes, scores, labels, 0.5))


@pytest.mark.parametrize("scene", nms_case.SCENES)
def test_every_scene_at_every_threshold(scene):
    boxes = nms_case.SCENES[scene]()
    scores = torch.rand(len(boxes))
    for threshold in nms_case.THRESHOLDS:
        assert_identical(ops.nms(boxes, scores, threshold), nms_case.peer(boxes, scores, threshold), f"at {threshold}")


NUMBERS = st.integers(0, 6).map(float) | st.floats(width=32)


@given(st.lists(st.tuples(*[NUMBERS] * 5, st.integers(0, 1)), max_size=30), st.floats(-1, 1), st.sampled_from([0, 200]))
def test_arbitrary_floats(rows, threshold, crowd):
    others = torch.column_stack([disjoint(crowd), torch.full((crowd,), inf), torch.zeros(crowd)])
    table = torch.cat([others, torch.tensor(rows).reshape(-1, 6)])
    boxes, scores, labels = table[:, :4], table[:, 4], table[:, 5]
    assert_identical(ops.nms(boxes, scores, threshold), reference.nms(boxes, scores, threshold))
    assert_identical(
        ops.batched_nms(boxes, scores, labels, threshold), reference.batched_nms(boxes, scores, labels, threshold)
    )


@also_on_stand_in
class TestLabels:
    @staticmethod
    def kept(boxes, labels):
        return ops.batched_nms(torch.tensor(boxes).float(), torch.ones(len(boxes)), labels, 0.5).tolist()

    def test_negative_coordinates_keep_classes_apart(self):
        assert self.kept([[-40, -40, 6, 6]] * 2, torch.tensor([0, 1])) == [0, 1]

    @pytest.mark.parametrize("value", [nan, inf, 1e9])
    def test_a_wild_box_does_not_disturb_another_class(self, value):
        assert self.kept([SQUARE, SQUARE, [0, 0, value, value]], torch.tensor([1, 1, 0])) == [0, 2]

    @pytest.mark.parametrize(
        "labels",
        [
            torch.tensor([2**63 - 1, 2**63 - 2, -(2**63), 2**63 - 1]),
            torch.tensor([0, 2**32, -(2**32), 0]),
            torch.tensor([2**64 - 1, 2**64 - 2, 2**63 - 1, 2**64 - 1], dtype=torch.uint64),
            torch.tensor([2**40, 2**40 + 1, -1, 2**40], dtype=torch.float64),
            torch.tensor([0.0, 1.0, -1.0, -0.0]),
        ],
    )
    def test_extreme_labels_are_compared_exactly(self, labels):
        assert self.kept([SQUARE] * 4, labels) == [0, 1, 2]

    @pytest.mark.parametrize("kind", ["int", "uint"])
    @pytest.mark.parametrize("bits", [8, 16, 32, 64])
    def test_any_integer_type(self, kind, bits):
        labels = np.array([3, 100, 3], f"{kind}{bits}")
        assert self.kept([SQUARE] * 3, torch.from_numpy(labels)) == [0, 1]
        assert boxwood.numpy.batched_nms([SQUARE] * 3, [1.0] * 3, labels, 0.5).tolist() == [0, 1]

    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_whole_floats(self, dtype):
        assert self.kept([SQUARE] * 3, torch.tensor([3, 100, 3], dtype=dtype)) == [0, 1]

    def test_equal_scores_come_in_index_order(self):
        assert self.kept(disjoint(1001).tolist(), torch.randint(7, (1001,))) == list(range(1001))

    def test_1203_classes(self):
        boxes, scores, _ = workloads.recorded("detr_mosaic_multilabel")
        arguments = (boxes, scores, torch.randint(1203, scores.shape), 0.5)
        assert_identical(ops.batched_nms(*arguments), batched_case.peer(*arguments))

    def test_bfloat16_boxes_under_autocast(self):
        boxes, scores, labels = workloads.recorded("detr_coffee_tta")
        with torch.autocast("cpu", torch.bfloat16):
            kept = ops.batched_nms(boxes.bfloat16(), scores, labels, 0.5)
        assert len(kept) == 46
        assert_identical(kept, reference.batched_nms(boxes.bfloat16(), scores, labels, 0.5))
