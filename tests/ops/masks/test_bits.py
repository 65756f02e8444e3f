"""`masks_to_boxes`, `mask_iou` and `mask_nms`: values worked out by hand, and every way of packing."""

import math

import numpy as np
import pytest
import torch

import boxwood
import boxwood.numpy
from boxwood import InputError, ops
from tests.contract.cases.masks_to_boxes import LAYOUTS, SIZES, blobs, full, specks, with_values
from tests.references.mask_iou import mask_iou
from tests.references.mask_nms import mask_nms
from tests.references.masks_to_boxes import masks_to_boxes
from tests.support.accuracy import FLOATS, assert_identical
from tests.support.pairwise import pairwise
from tests.support.settings import SIMD_LEVELS, simd_level, torch_threads
from tests.support.stand_in import also_on_stand_in, with_reference

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS]
WHOLE, LEFT, CORNER, NOTHING = [[1, 1, 1], [1, 1, 1]], [[1, 0, 0], [1, 0, 0]], [[0, 0, 0], [1, 1, 1]], [[0] * 3] * 2
SHAPES = torch.tensor([WHOLE, LEFT, CORNER, NOTHING])


@also_on_stand_in
@with_reference("function", ops.masks_to_boxes, masks_to_boxes)
def test_corners_are_inclusive(function):
    assert function(SHAPES).tolist() == [[0, 0, 2, 1], [0, 0, 0, 1], [0, 1, 2, 1], [0, 0, 0, 0]]


@also_on_stand_in
@with_reference("function", ops.mask_iou, mask_iou)
@pytest.mark.parametrize(
    ("metric", "row"), [("iou", [3 / 6, 1 / 4, 1, 0]), ("ios", [1, 1 / 2, 1, 0]), ("iof", [1, 1 / 3, 1, 0])]
)
def test_metrics(function, metric, row):
    assert_identical(function(SHAPES[2:], SHAPES, metric).float(), torch.tensor([row, [0.0] * 4]))


@also_on_stand_in
@with_reference("function", ops.mask_nms, mask_nms)
def test_suppression(function):
    scores = torch.tensor([0.9, 0.8, 0.7, 0.6])
    assert function(SHAPES, scores, 0.5).tolist() == [0, 1, 2, 3]
    assert function(SHAPES, scores, 0.4).tolist() == [0, 1, 3]
    # A third, as a float32, is above a third.
    assert function(SHAPES, scores, 1 / 3).tolist() == [0, 3]
    assert function(SHAPES, scores, 0.9, metric="ios").tolist() == [0, 3]
    assert function(SHAPES, scores, 0.3, idxs=torch.tensor([5, 5, 7, 7])).tolist() == [0, 2, 3]
    assert function(SHAPES, scores, -1.0).tolist() == [0]
    assert function(SHAPES, torch.tensor([0.0, -0.0, 0.0, math.nan]), 1.0).tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("metric", ["iou", "ios", "iof"])
@pytest.mark.parametrize("count", [1, 15, 16, 17, 70])
def test_masks_compared_with_themselves_fill_both_sides_of_the_diagonal(count, metric):
    masks = torch.cat([blobs(count, 40, 50), full(1, 40, 50)])[-count:]
    assert_identical(ops.mask_iou(masks, masks, metric), mask_iou(masks, masks, metric).float())


@also_on_stand_in
@pairwise(layout=list(LAYOUTS), dtype=DTYPES, size=list(SIZES))
def test_every_way_of_packing_is_exact(layout, dtype, size, on_stand_in):
    count, *image = SIZES[size]()
    inside = torch.cat([blobs(count, *image), specks(8, *image), full(1, *image)])
    masks, others = LAYOUTS[layout](with_values(inside, dtype)), blobs(3, *image)
    boxes, iou = masks_to_boxes(inside).float(), mask_iou(inside, others).float()
    for level in SIMD_LEVELS[: 1 if on_stand_in else None]:
        with simd_level(level):
            assert_identical(ops.masks_to_boxes(masks), boxes, level)
            assert_identical(ops.mask_iou(masks, others), iou, level)
            # The larger set decides which way round both are packed.
            assert_identical(ops.mask_iou(others.repeat(len(masks), 1, 1), masks)[:3], iou.T, level)


@also_on_stand_in
def test_a_bool_may_be_any_byte():
    masks = with_values(blobs(5, 20, 31), torch.uint8)
    assert_identical(ops.mask_iou(masks.view(torch.bool), masks != 0), mask_iou(masks, masks).float())


@also_on_stand_in
def test_views_of_one_tensor_are_not_taken_for_each_other():
    masks = blobs(6, 17, 17).short()
    for other in (masks[:4], masks.mT, masks[:1].expand_as(masks), masks[..., :1].expand_as(masks)):
        assert_identical(ops.mask_iou(masks, other), mask_iou(masks, other).float())
    # The same bits are -0 in one and inside in the other.
    signs = masks << 15
    assert not ops.mask_iou(signs, signs.view(torch.float16)).any()


@pytest.mark.parametrize("threads", [1, 2])
def test_counts_that_float32_cannot_hold(threads):
    """One such mask is also packed by several threads, and its bits are too many to be kept between calls."""
    first = torch.zeros(1, 10_500, 10_001, dtype=torch.bool)
    first[0, 3:-2, 7:-1] = True
    area, second = 10_495 * 9_993, first.roll(1, 2)
    with torch_threads(threads):
        assert ops.masks_to_boxes(first).tolist() == [[7, 3, 9_999, 10_497]]
        assert_identical(ops.mask_iou(first, second), torch.tensor([[(area - 10_495) / (area + 10_495)]]))


@also_on_stand_in
def test_nms_of_many_masks_agrees_with_that_of_their_boxes():
    corners = torch.randint(12, (300, 2))
    boxes = torch.cat([corners, corners + torch.randint(1, 9, (300, 2))], 1)
    x1, y1, x2, y2 = boxes.T[..., None, None]
    x, y = torch.arange(20), torch.arange(20)[:, None]
    masks, scores, labels = (
        (x >= x1) & (x < x2) & (y >= y1) & (y < y2),
        torch.randint(50, (300,)),
        torch.arange(300) % 2,
    )
    assert_identical(ops.mask_nms(masks, scores, 0.5, labels), ops.batched_nms(boxes, scores, labels, 0.5))


@pytest.mark.parametrize("axis", [0, 1, 2, (1, 2)], ids=str)
def test_flipped_arrays(axis):
    flipped = np.flip(blobs(5, 20, 37).numpy(), axis)
    plain = torch.from_numpy(flipped.copy())
    np.testing.assert_array_equal(boxwood.numpy.masks_to_boxes(flipped), masks_to_boxes(plain))
    np.testing.assert_array_equal(boxwood.numpy.mask_iou(flipped, flipped), mask_iou(plain, plain).float())


def test_lists_and_class_names():
    assert boxwood.numpy.mask_nms([WHOLE] * 3, [0.7, 0.8, 0.9], 0.5, ["cat", "dog", "cat"]).tolist() == [2, 1]
    assert boxwood.numpy.masks_to_boxes([np.array(LEFT, bool), np.array(CORNER, bool)])[:, 2].tolist() == [0, 2]
    with pytest.raises(InputError, match="masks"):
        boxwood.numpy.masks_to_boxes([np.ones((2, 3)), np.ones((3, 3))])


@pytest.mark.parametrize(("library", "none"), [(ops, torch.tensor([])), (boxwood.numpy, [])], ids=["torch", "numpy"])
def test_an_empty_vector_is_no_masks(library, none):
    assert library.masks_to_boxes(none).shape == (0, 4)
    assert library.mask_nms(none, none, 0.5).shape == (0,)
    shapes = [library.mask_iou(*pair).shape for pair in [(none, SHAPES), (SHAPES, none), (none, none)]]
    assert shapes == [(0, 4), (4, 0), (0, 0)]


def test_what_cannot_be_allocated_is_an_error():
    many, huge = np.broadcast_to(True, (2**25, 1, 1)), np.broadcast_to(True, (1, 2**30, 2**30))
    with pytest.raises(MemoryError):
        boxwood.numpy.mask_iou(many, many)
    with pytest.raises(RuntimeError, match="allocate"):
        ops.mask_iou(*[torch.ones(1, 1, 1).expand(2**25, 1, 1)] * 2)
    with pytest.raises(MemoryError, match="working memory"):
        boxwood.numpy.masks_to_boxes(huge)
    with pytest.raises(InputError, match=r"masks.*below 2\^31"):
        ops.masks_to_boxes(torch.ones(1, 1, 1).expand(1, 1, 2**31))


class Measures(torch.nn.Module):
    def forward(self, masks):
        return ops.masks_to_boxes(masks), *(ops.mask_iou(masks, masks[1:], metric) for metric in ("iou", "ios", "iof"))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_compiled_and_decomposed(dtype):
    example, masks = (with_values(blobs(*size), dtype) for size in [(9, 20, 31), (12, 40, 17)])
    masks[0] = 0
    expected = Measures()(masks)
    assert_identical(torch.compile(Measures(), fullgraph=True, backend="aot_eager")(masks), expected)
    program = torch.export.export(Measures(), (example,), dynamic_shapes=([torch.export.Dim.AUTO] * 3,))
    program = program.run_decompositions(boxwood.decompositions())
    assert "torch.ops.boxwood" not in program.graph_module.code
    assert_identical(program.module()(masks), expected)
