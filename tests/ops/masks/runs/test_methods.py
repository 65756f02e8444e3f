"""Each method gives what its plain form gives on dense masks."""

import math

import cv2
import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import boxwood.numpy
from boxwood import InputError, RleMasks, ops
from tests.ops.masks.runs.drawing import SCENES, every_scene, sam, small_masks
from tests.support.accuracy import assert_identical
from tests.support.settings import SIMD_LEVELS, simd_level


def runs(dense):
    return RleMasks.from_dense(dense[:, None])


@pytest.mark.parametrize(
    "index",
    [2, -1, np.int64(3), slice(1, None, 2), slice(None, None, -1), [4, 4, -7], [], ..., np.arange(7) % 2 == 0,
     torch.tensor([5, 0]), torch.tensor(1), torch.arange(7) > 4, (np.array([1, 2]),), torch.where(torch.arange(7) > 5)],
    ids=str,
)  # fmt: skip
def test_indexing(index):
    dense = SCENES["blobs"]()
    assert runs(dense)[index] == runs(dense[plain(index)].reshape(-1, 70, 130))


def plain(index):
    return tuple(map(plain, index)) if isinstance(index, tuple) else index.numpy() if torch.is_tensor(index) else index


def test_one_bool_chooses_and_is_no_number():
    assert [len(sam()[0][torch.tensor([flag])]) for flag in (False, True)] == [0, 1]


@pytest.mark.parametrize("index", [36, -37, [36], 1.0, [True], (0, 0), None, "a"], ids=str)
def test_bad_index(index):
    with pytest.raises(IndexError):
        sam()[index]


def test_it_is_a_sequence_and_a_value():
    masks = sam()[:4]
    assert (
        RleMasks.concatenate(list(masks))
        == RleMasks.concatenate([masks[:1], RleMasks.from_coco([]), masks[1:]])
        == masks
    )
    assert masks not in (masks[::-1], masks[:3], masks.placed(0, 0, (300, 401)), None)
    assert (repr(masks), bool(masks[:0])) == ("<RleMasks: 4 of 300 x 400>", False)
    masks.areas[:] = 0
    assert masks.areas.all()
    with pytest.raises(AttributeError):
        masks.image_size = 1, 1
    for call in (RleMasks, lambda: np.asarray(masks)):
        with pytest.raises(TypeError, match="_dense"):
            call()


def assert_measures_agree(dense):
    masks, scores, labels = runs(dense), torch.rand(len(dense)), torch.arange(len(dense)) % 2
    tensor = torch.tensor(dense)[:, None]
    assert_identical(ops.masks_to_boxes(masks), ops.masks_to_boxes(tensor))
    for metric in ("iou", "ios", "iof"):
        expected = ops.mask_iou(tensor, tensor[1:], metric)
        for pair in ((masks, masks[1:]), (tensor, masks[1:]), (masks, tensor[1:])):
            assert_identical(ops.mask_iou(*pair, metric), expected)
    for threshold, idxs, metric in [(0.5, None, "iou"), (0.1, labels, "iou"), (0.7, None, "ios"), (-1, labels, "iou")]:
        assert_identical(*(ops.mask_nms(each, scores, threshold, idxs, metric) for each in (masks, tensor)))


@every_scene
def test_measures(scene):
    assert_measures_agree(scene())


@given(small_masks)
def test_measures_of_any_small_masks(dense):
    assert_measures_agree(dense)


def test_measures_in_numpy():
    masks, names = sam()[:3], ["cat", "dog", "cat"]
    assert np.array_equal(*(boxwood.numpy.masks_to_boxes(each) for each in (masks, masks.to_dense())))
    assert boxwood.numpy.mask_iou(masks, masks.to_dense() - 0.5, threshold=0).diagonal().tolist() == [1, 1, 1]
    assert boxwood.numpy.mask_nms(masks[[0, 0, 0]], [1, 2, 3], 0.5, names).tolist() == [2, 1]
    assert boxwood.numpy.mask_iou(RleMasks.from_coco([]), masks).shape == (0, 3)
    for none in RleMasks.from_coco([]), masks[:0], masks.to_dense()[:0], []:
        assert boxwood.numpy.mask_iou(masks, none).shape == (3, 0)
    assert RleMasks.concatenate([RleMasks.from_coco([]), masks[:0]]).image_size == masks.image_size
    with pytest.raises(boxwood.InputError, match="masks2"):
        boxwood.numpy.mask_iou(masks, masks.to_dense() / 2)
    with pytest.raises(boxwood.InputError, match="compare probabilities and logits first"):
        boxwood.numpy.connected_components(masks.to_dense() / 2)


@given(small_masks, st.integers(-9, 9), st.integers(-9, 9), st.tuples(st.integers(1, 9), st.integers(1, 9)))
def test_placed(dense, x, y, size):
    canvas = np.zeros((len(dense), 40, 40), bool)
    canvas[:, 10 + y :, 10 + x :][:, : dense.shape[1], : dense.shape[2]] = dense
    assert runs(dense).placed(x, y, size) == runs(canvas[:, 10 : 10 + size[0], 10 : 10 + size[1]])


def test_placed_far_away():
    assert not sam().placed(10**30, -(10**30), 50).areas.any()


@every_scene
def test_united(scene):
    dense = scene()
    groups = torch.randint(4, [len(dense)])
    expected = [dense[groups.numpy() == group].any(0) for group in range(max(groups.tolist(), default=-1) + 1)]
    assert runs(dense).united(groups) == runs(np.reshape(expected, (-1, *dense.shape[1:])))


def large_regions(mask, least):
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    return mask & (statistics[labels, cv2.CC_STAT_AREA] >= least)


def assert_small_regions_go(dense, islands, holes):
    expected = [large_regions(~large_regions(~mask, holes), islands) for mask in dense]
    assert runs(dense).without_small_regions(islands, holes) == runs(np.reshape(expected, dense.shape))


@every_scene
@pytest.mark.parametrize(("islands", "holes"), [(0, 0), (5, 0), (0, 5), (30, 2), (10**6, 0), (0, 10**6)])
def test_without_small_regions(scene, islands, holes):
    assert_small_regions_go(scene(), islands, holes)


@given(small_masks, st.integers(0, 5), st.integers(0, 5))
def test_small_regions_of_any_small_masks(dense, islands, holes):
    assert_small_regions_go(dense, islands, holes)


def assert_polygons_are_the_masks(dense):
    for mask, polygons in zip(dense, runs(dense).to_polygons(), strict=True):
        shape = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in polygons])
        assert shape.is_valid, shapely.is_valid_reason(shape)
        assert shape.area == mask.sum()
        shapely.prepare(shape)
        rows, columns = np.indices(mask.shape) + 0.5
        assert np.array_equal(shapely.contains_xy(shape, columns, rows), mask)
        for rings in polygons:
            assert [shapely.LinearRing(ring).is_ccw for ring in rings] == [True] + [False] * (len(rings) - 1)
            for ring in rings:
                is_level = np.diff(ring, axis=0) == 0
                assert (ring[0] == ring[-1]).all()
                assert (is_level[:, 0] != is_level[:, 1]).all()
                assert (is_level[:, 0] != np.roll(is_level[:, 0], 1)).all()


@every_scene
def test_polygons(scene):
    assert_polygons_are_the_masks(scene()[:4])


@given(small_masks)
def test_polygons_of_any_small_masks(dense):
    assert_polygons_are_the_masks(dense)


def comb():
    mask = np.zeros((1, 300, 400), bool)
    mask[0, :, ::2] = np.arange(300)[:, None] < 50 + np.arange(200)
    mask[0, 0] = True
    return runs(mask)


@pytest.mark.parametrize("make", [lambda: sam()[::9], comb])
@pytest.mark.parametrize("tolerance", [0.8, 3, math.inf])
def test_simplified_rings_stay_within_the_tolerance(make, tolerance):
    exact, simple = (
        [ring for mask in make().to_polygons(each) for rings in mask for ring in rings] for each in (0, tolerance)
    )
    for ring, kept in zip(exact, simple, strict=True):
        assert shapely.distance(shapely.points(ring), shapely.LineString(kept)).max() <= tolerance + 1e-9
        assert shapely.Polygon(kept).convex_hull.area > 0
        assert (kept[0] == kept[-1]).all()
    assert sum(map(len, simple)) < sum(map(len, exact))


@every_scene
@pytest.mark.parametrize("alpha", [0, 0.37, 1])
def test_draw(scene, alpha):
    dense = scene()
    image = torch.randint(256, (*dense.shape[1:], 3), dtype=torch.uint8).numpy()
    colors, before = torch.randint(256, (len(dense), 3)).numpy(), image.copy()
    expected = image.copy()
    for mask, color in zip(dense, colors, strict=True):
        expected[mask] = np.floor(expected[mask] * (1 - alpha) + color * alpha + 0.5)
    for level in SIMD_LEVELS:
        with simd_level(level):
            drawn = runs(dense).draw(image, colors, alpha)
        assert np.abs(drawn.astype(int) - expected).max() <= (alpha == 0.37)
        assert (drawn != expected).mean() < 0.01
    assert np.array_equal(image, before)


def test_draw_on_images_as_people_hold_them():
    masks, image = sam()[:3], torch.randint(256, (300, 400, 3), dtype=torch.uint8)
    expected = masks.draw(image.numpy(), [[9, 200, 30]] * 3)
    flipped, planar = image.numpy()[..., ::-1].copy()[..., ::-1], image.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    for form in (image, planar, flipped, Image.fromarray(image.numpy())):
        assert np.array_equal(masks.draw(form, (9, 200, 30)), expected)


IMAGE = np.zeros((300, 400, 3), np.uint8)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("parts", lambda masks: RleMasks.concatenate([masks, masks.placed(0, 0, 9)])),
        ("parts", lambda masks: RleMasks.concatenate([masks, masks.to_dense()])),
        ("x", lambda masks: masks.placed(0.5, 0, 9)),
        ("image_size", lambda masks: masks.placed(0, 0, (-1, 9))),
        ("image_size", lambda masks: masks.placed(0, 0, 2**16)),
        ("groups", lambda masks: masks.united([0])),
        ("groups", lambda masks: masks.united([0, -1])),
        ("groups", lambda masks: masks.united([0, 2**40])),
        ("groups", lambda masks: masks.united(np.array([0, np.inf], np.float16))),
        ("groups", lambda masks: masks.united([[0, 1]])),
        ("islands", lambda masks: masks.without_small_regions(-1)),
        ("holes", lambda masks: masks.without_small_regions(holes=0.01)),
        ("tolerance", lambda masks: masks.to_polygons(-1)),
        ("tolerance", lambda masks: masks.to_polygons(math.nan)),
        ("compressed", lambda masks: masks.to_coco("no")),
        ("image", lambda masks: masks.draw(IMAGE[1:], [0, 0, 0])),
        ("image", lambda masks: masks.draw(IMAGE[..., 0], [0, 0, 0])),
        ("image", lambda masks: masks.draw(IMAGE / 255, [0, 0, 0])),
        ("colors", lambda masks: masks.draw(IMAGE, [[0, 0, 0]] * 3)),
        ("colors", lambda masks: masks.draw(IMAGE, [0.1, 0.5, 1.0])),
        ("colors", lambda masks: masks.draw(IMAGE, [0, 0, 256])),
        ("colors", lambda masks: masks.draw(IMAGE, [0, 0, 0, 0])),
        ("alpha", lambda masks: masks.draw(IMAGE, [0, 0, 0], 128)),
        ("masks2", lambda masks: ops.mask_iou(masks, masks.placed(0, 0, (400, 300)))),
        ("metric", lambda masks: ops.mask_iou(masks, masks, "giou")),
        ("scores", lambda masks: ops.mask_nms(masks, torch.ones(3), 0.5)),
        ("idxs", lambda masks: ops.mask_nms(masks, torch.ones(2), 0.5, torch.ones(3))),
        ("iou_threshold", lambda masks: ops.mask_nms(masks, torch.ones(2), math.nan)),
    ],
)
def test_bad_input(argument, call):
    with pytest.raises(InputError, match=f"^{argument}: "):
        call(sam()[:2])
