"""COCO's records are pycocotools' own, and reading them, or a pickle, is safe whatever they hold."""

import copy
import io
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco

from boxwood import InputError, RleMasks
from tests.ops.masks.runs.drawing import every_scene, sam, small_masks


def assert_like_pycocotools(dense):
    masks, theirs = RleMasks.from_dense(dense), [coco.encode(np.asfortranarray(mask, np.uint8)) for mask in dense]
    assert masks.to_coco() == [record | {"counts": record["counts"].decode()} for record in theirs]
    assert [coco.frPyObjects(record, *record["size"]) for record in masks.to_coco(compressed=False)] == theirs
    for records in (theirs, *(json.loads(json.dumps(masks.to_coco(flag))) for flag in (True, False))):
        assert RleMasks.from_coco(records, dense.shape[1:]) == masks


@every_scene
def test_records_are_those_of_pycocotools(scene):
    assert_like_pycocotools(scene())


@given(small_masks)
def test_records_of_any_small_masks(dense):
    assert_like_pycocotools(dense)


@given(st.lists(st.integers(0, 2**32 - 2**20) | st.integers(0, 40), max_size=12))
def test_counts_of_any_length_come_back(edges):
    size = [2**20, 2**12 - 1]
    masks = RleMasks.from_coco({"size": size, "counts": np.diff([0, *sorted(edges), size[0] * size[1]])})
    assert masks.areas[0] == sum(np.diff([*sorted(edges), size[0] * size[1]])[::2])
    assert RleMasks.from_coco(masks.to_coco()) == RleMasks.from_coco(masks.to_coco(False)) == masks


@given(st.lists(st.integers(0, 2**26), min_size=1, max_size=12))
def test_long_runs_are_spelled_as_pycocotools_does(edges):
    size = [2**13, 2**13]
    (record,) = RleMasks.from_coco({"size": size, "counts": np.diff([0, *sorted(edges), 2**26])}).to_coco(False)
    assert RleMasks.from_coco(record).to_coco()[0]["counts"].encode() == coco.frPyObjects(record, *size)["counts"]


def test_runs_of_no_length_change_nothing():
    masks = RleMasks.from_coco([{"size": (2, 3), "counts": counts} for counts in ([1, 2, 0, 2, 1], [0, 0, 1, 4, 1, 0])])
    assert masks.to_coco(False) == [{"size": [2, 3], "counts": [1, 4, 1]}] * 2


GOOD = {"size": [2, 3], "counts": "141"}


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (GOOD | {"counts": [1, 4]}, "add up to the 6 pixels of the size, got 5"),
        (GOOD | {"counts": "1411"}, "got 11 or more"),
        (GOOD | {"counts": ""}, "got 0"),
        (GOOD | {"counts": [2**32 - 1, 7]}, "add up"),
        (GOOD | {"counts": [2**32 + 6]}, "whole numbers"),
        (GOOD | {"counts": [7, -1]}, "whole numbers"),
        (GOOD | {"counts": [1.5, 4.5]}, "whole numbers"),
        (GOOD | {"counts": [[1, 5]]}, "a list of numbers"),
        (GOOD | {"counts": None}, "numbers"),
        (GOOD | {"counts": "1O"}, "counts of 0 or more, got -1"),
        (GOOD | {"counts": "14 1"}, "' ' at position 2"),
        (GOOD | {"counts": "b'141'"}, "at position 1"),
        (GOOD | {"counts": "14\ud800"}, "at position 2"),
        (GOOD | {"counts": "15P"}, "ends within a number"),
        (GOOD | {"counts": "P" * 100}, "too long"),
        (GOOD | {"size": [3, 2]}, "one size, 2 x 3, got 3 x 2"),
        (GOOD | {"size": [2**16, 2**16]}, r"fewer than 2\^32 pixels"),
        (GOOD | {"size": [2, 3, 1]}, r"\[height, width\]"),
        (GOOD | {"size": [-2, -3]}, "whole numbers"),
        ([[0, 0, 2, 0, 2, 2]], "not polygons"),
        ({"segmentation": GOOD}, "an annotation's `segmentation`"),
        (None, "dicts with"),
    ],
)
def test_a_bad_record_is_named(record, words):
    with pytest.raises(InputError, match=f"^records: .*{words}.* in record 2$"):
        RleMasks.from_coco([GOOD, GOOD, record, GOOD])


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(0, 6)
    | st.floats()
    | st.text(max_size=9)
    | st.binary(max_size=9),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["size", "counts"]), inner),
    max_leaves=8,
)
strings = st.text(st.characters(min_codepoint=48, max_codepoint=111) | st.sampled_from("0123O"), max_size=9)


def assert_whole(masks):
    assert RleMasks.from_coco(masks.to_coco(), masks.image_size) == masks
    assert all(sum(record["counts"]) == np.prod(masks.image_size) for record in masks.to_coco(False))


@settings(max_examples=400)
@given(
    values | st.fixed_dictionaries({"size": st.just([2, 3]) | values, "counts": strings | values | st.lists(strings)})
)
def test_anything_is_read_or_refused(record):
    restored = object.__new__(RleMasks)
    for read in (RleMasks.from_coco, lambda state: restored.__setstate__(state) or restored):
        try:
            masks = read(record)
        except InputError:
            continue
        assert_whole(masks)


def test_a_string_with_one_character_changed_is_refused_or_read_as_pycocotools_does():
    (record,), generator, accepted = sam((30, 40))[3].to_coco(), np.random.default_rng(0), 0
    for _ in range(3000):
        text = bytearray(record["counts"].encode())
        text[generator.integers(len(text))] = generator.integers(40, 120)
        changed = record | {"counts": bytes(text)}
        try:
            masks = RleMasks.from_coco(changed)
        except InputError:
            continue
        accepted += 1
        assert np.array_equal(masks.to_dense()[0], coco.decode(changed))
    assert 0 < accepted < 3000


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("part", [slice(3), slice(0)])
def test_pickles_and_copies(protocol, part):
    masks = sam()[part]
    assert pickle.loads(pickle.dumps(masks, protocol)) == copy.deepcopy(masks) == copy.copy(masks) == masks


def test_a_stored_pickle_opens():
    stored = (
        b"\x80\x02cboxwood\nRleMasks\nq\x00)\x81q\x01}q\x02(X\x04\x00\x00\x00sizeq\x03]q\x04(K\x02K\x03e"
        b"X\x06\x00\x00\x00countsq\x05]q\x06X\x03\x00\x00\x00141q\x07aub."
    )
    assert pickle.dumps(RleMasks.from_coco(GOOD), 2) == stored
    assert pickle.loads(stored).to_dense().tolist() == [[[False, True, True], [True, True, False]]]
    with pytest.raises(InputError, match="record 0"):
        pickle.loads(stored.replace(b"141", b"149"))


def test_torch_loads_them_as_weights():
    torch.save({"masks": sam()[:2]}, file := io.BytesIO())
    with torch.serialization.safe_globals([RleMasks]):
        assert torch.load(io.BytesIO(file.getvalue()))["masks"] == sam()[:2]
