"""Runs have the pixels of the dense masks that they stand for."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given

from benches import workloads
from benches.rows.resize import interpolated
from boxwood import InputError, RleMasks, ops
from tests.contract.cases import masks_to_boxes, paste_masks, resize_masks
from tests.ops.masks.runs.drawing import every_scene, sam, small_masks
from tests.references.masks_to_boxes import inside
from tests.support.layouts import ARRAY_LAYOUTS
from tests.support.processes import python
from tests.support.settings import SIMD_LEVELS, simd_level, torch_threads


def assert_has_pixels(make, expected):
    """Equal masks must also have equal runs."""
    expected = expected.reshape(math.prod(expected.shape[:-2]), 1, *expected.shape[-2:])
    for level in SIMD_LEVELS:
        with simd_level(level):
            masks = make()
            assert np.array_equal(masks.to_dense(), expected[:, 0])
            assert masks == RleMasks.from_dense(expected)
    assert masks.areas.tolist() == expected.sum((1, 2, 3)).tolist()


@given(small_masks)
def test_any_small_masks_come_back(dense):
    assert_has_pixels(lambda: RleMasks.from_dense(dense), dense)


@every_scene
@pytest.mark.parametrize("layout", [np.asarray, *ARRAY_LAYOUTS, list, torch.tensor])
def test_any_container(scene, layout):
    if len(dense := scene()):
        assert_has_pixels(lambda: RleMasks.from_dense(layout(dense[:, None])), dense)


@pytest.mark.parametrize("key", masks_to_boxes.CASE.awkward)
@pytest.mark.parametrize("seed", range(6))
def test_from_dense(key, seed):
    arguments = masks_to_boxes.CASE.awkward_draw(key, seed)
    assert_has_pixels(lambda: RleMasks.from_dense(**arguments), inside(**arguments).numpy())


@pytest.mark.parametrize("key", resize_masks.CASE.awkward)
@pytest.mark.parametrize("seed", range(6))
def test_from_resized(key, seed):
    arguments = resize_masks.CASE.awkward_draw(key, seed)
    arguments["threshold"] = arguments["threshold"] or 0.0
    assert_has_pixels(lambda: RleMasks.from_resized(**arguments), ops.resize_masks(**arguments).numpy())


@pytest.mark.parametrize("key", paste_masks.CASE.awkward)
@pytest.mark.parametrize("seed", range(6))
def test_from_pasted(key, seed):
    arguments = paste_masks.CASE.awkward_draw(key, seed)
    arguments["threshold"] = 0.5 if arguments["threshold"] is None else arguments["threshold"]
    assert_has_pixels(lambda: RleMasks.from_pasted(**arguments), ops.paste_masks(**arguments).numpy())


@pytest.mark.parametrize("threshold", [0.3, -0.7, 0.0, 1e-45, 1e30, math.inf, -math.inf])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_cells_within_rounding_of_the_threshold_are_not_taken_for_sure(threshold, padding):
    value = torch.tensor(threshold)
    cells = torch.stack([value, *(value.nextafter(torch.tensor(side)) for side in (math.inf, -math.inf))])
    masks, boxes = cells[:, None, None].expand(3, 5, 7), torch.tensor([[3.3, 2.1, 190, 95]] * 3)
    arguments = masks, boxes, (100, 200), threshold, padding
    assert_has_pixels(lambda: RleMasks.from_pasted(*arguments), ops.paste_masks(*arguments).numpy())
    resized = masks, (100, 200)
    assert_has_pixels(
        lambda: RleMasks.from_resized(*resized, threshold, via=31),
        (ops.resize_masks(*resized, via=31) > threshold).numpy(),
    )


@pytest.mark.parametrize("size", [(1080, 1920), (333, 517)])
def test_sam_differs_from_float64_only_within_rounding(size):
    values = interpolated(workloads.sam()[0][::5].double(), size, **workloads.SAM_CHAIN).numpy()
    assert np.abs(values[sam(size)[::5].to_dense() != (values > 0)]).max(initial=0) < 1e-5


def test_same_runs_at_any_thread_count():
    for count in (1, 5):
        with torch_threads(count):
            assert sam.__wrapped__() == sam()


def test_tensors_as_models_give_them():
    logits = torch.randn(2, 3, 9, 9).bfloat16().requires_grad_()
    clip = torch.tensor([2, 3, 30, 20]).bfloat16().expand(2, 3, 4)
    expected = ops.resize_masks(logits, 40, 0, clip=clip).numpy()
    assert_has_pixels(lambda: RleMasks.from_resized(logits, 40, clip=clip), expected)
    assert_has_pixels(lambda: RleMasks.from_resized(list(logits), 40, clip=list(clip)), expected)
    assert_has_pixels(lambda: RleMasks.from_dense(torch._neg_view(logits[0]), 0), (logits[0] < 0).numpy())
    assert_has_pixels(lambda: RleMasks.from_dense(expected[1, 2]), expected[1, 2])


@pytest.mark.parametrize("shape", [(3, 0, 5), (3, 5, 0), (0, 0, 0)])
def test_no_pixels(shape):
    masks = RleMasks.from_dense(np.zeros(shape, bool))
    assert RleMasks.from_coco(masks.to_coco(), shape[1:]).without_small_regions(5, 5) == masks
    assert masks.to_dense().shape == shape
    assert masks.to_polygons() == [[]] * shape[0]
    assert masks.draw(np.zeros((*shape[1:], 3), np.uint8), [1, 2, 3]).shape == (*shape[1:], 3)


def test_an_image_near_the_limit_takes_no_memory_for_its_pixels():
    side = 65_535
    masks = RleMasks.from_resized([[[-1.0, -1], [-1, 3]]], side)
    assert masks.areas[0] > 2**30
    assert RleMasks.from_coco(masks.to_coco()) == masks
    assert ops.masks_to_boxes(masks)[0, 2:].tolist() == [side - 1] * 2


ONES, BOX = np.ones((1, 4, 4)), [[0, 0, 4, 4]]


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("masks", lambda: RleMasks.from_dense(ONES / 2)),
        ("masks", lambda: RleMasks.from_dense(np.ones((64, 64, 3), bool))),
        ("masks", lambda: RleMasks.from_dense(np.ones((2, 3, 4, 4), bool))),
        ("masks", lambda: RleMasks.from_dense(np.broadcast_to(True, (1, 2**16, 2**16)))),
        ("masks", lambda: RleMasks.from_dense(torch.ones(1, 2, 2, device="meta"))),
        ("masks", lambda: RleMasks.from_dense(sam())),
        ("threshold", lambda: RleMasks.from_dense(ONES, math.nan)),
        ("threshold", lambda: RleMasks.from_resized(ONES, 5, None)),
        ("size", lambda: RleMasks.from_resized(ONES, 2**16)),
        ("size", lambda: RleMasks.from_resized(ONES, (2**20 + 1, 1))),
        ("size", lambda: RleMasks.from_resized(ONES, -1)),
        ("window", lambda: RleMasks.from_resized(ONES, 5, via=8, window=(0, 0, 9, 8))),
        ("clip", lambda: RleMasks.from_resized(ONES, 5, clip=BOX * 2)),
        ("boxes", lambda: RleMasks.from_pasted(ONES, [0, 0, 4], 5, 0.5)),
        ("image_size", lambda: RleMasks.from_pasted(ONES, BOX, 0, 0.5)),
        ("padding", lambda: RleMasks.from_pasted(ONES, BOX, 5, 0.5, "mirror")),
    ],
)
def test_bad_input(argument, call):
    with pytest.raises(InputError, match=f"^{argument}: "):
        call()


def test_it_needs_no_torch():
    script = """
import pickle, sys, boxwood
assert "numpy" not in sys.modules
masks = pickle.loads(pickle.dumps(boxwood.RleMasks.from_resized([[[-1, 1]]], 4)))
import boxwood.numpy
assert boxwood.numpy.mask_nms(masks[[0, 0]], [1, 2], 0.5).tolist() == [1] and "torch" not in sys.modules
"""
    python("-c", script)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_finished_masks_are_not_resized_as_logits(dtype):
    masks = np.zeros((1, 6, 8), dtype)
    masks[0, 1:3, 1:4] = 1
    with pytest.raises(InputError, match="threshold"):
        RleMasks.from_resized(masks, (12, 16))
    assert RleMasks.from_resized(masks, (12, 16), 0.5).areas.tolist() == [24]
