"""How `yolo_detections` reads each layout of a head, and what it refuses."""

import pickle

import numpy as np
import pytest
import torch

from boxwood import InputError
from boxwood.numpy import masks_to_boxes, yolo_detections

# A frame of 320 x 1280 lies 240 rows down an input of 640 x 640, at half its size.
FRAME, BOX, IN_FRAME = (320, 1280), [100, 300, 40, 20], [160, 100, 240, 140]


def head(shape, *rows):
    """`[1, anchors, numbers]`, whose last anchors have these `rows`."""
    values = np.zeros((1, *shape), np.float32)
    values[0, shape[0] - len(rows) :] = np.reshape(rows, (-1, shape[1]))
    return values


def v8(*rows):
    return head((8400, len(rows[0])), *rows).transpose(0, 2, 1).copy()


def listed(outputs, *args, size=640, **options):
    (found,) = yolo_detections(outputs, size, FRAME, *args, **options)
    return [
        (box, round(score, 4), label)
        for box, score, label in zip(*(each.tolist() for each in list(vars(found).values())[:3]), strict=True)
    ]


def test_v5_multiplies_by_the_objectness():
    rows = [*BOX, 0.5, 0.2, 0.8], [*BOX, 0.9, 0.1, 0.4], [*BOX, 0.6, 0.5, 0.1], [9, 9, 9, 9, 0.3, 0.8, 0]
    assert listed(head((25200, 7), *rows)) == [(IN_FRAME, 0.4, 1), (IN_FRAME, 0.3, 0)]
    assert listed(head((25200, 7), *rows), class_agnostic=True) == [(IN_FRAME, 0.4, 1)]
    assert listed(head((25200, 6), [*BOX, 0.5, 1])) == [(IN_FRAME, 0.5, 0)]


def test_the_masks_of_v5_and_an_object_whose_mask_is_empty():
    prototypes = np.ones((1, 2, 160, 160), np.float32)
    prototypes[0, 1, :, 25:] = -1
    rows = head((25200, 9), [*BOX, 1, 0.9, 0, -1, 0], [*BOX, 1, 0, 0.5, 0, 1])
    (found,) = yolo_detections({"prototypes": prototypes, "head": rows}, 640, FRAME, "segment")
    assert (found.labels.tolist(), masks_to_boxes(found.masks).tolist()) == ([1], [[160, 100, 199, 139]])


def test_a_head_that_has_chosen_is_sorted_and_cut_but_not_suppressed():
    rows = head((300, 6), *([80, 290, 120, 310, score, 3] for score in (0.5, 0.25, 0.9, 0.7)))
    assert listed(rows, max_output=2) == [(IN_FRAME, 0.9, 3), (IN_FRAME, 0.7, 3)]
    assert len(listed(rows)) == 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.1, 0.25, 0.3], ids=["rounds down", "exact", "rounds up"])
@pytest.mark.parametrize("task", ["detect", "obb"])
@pytest.mark.parametrize(("layout", "column"), [("v8", 4), ("v5", 4), ("v5", 5), ("end2end", 4)])
def test_a_score_must_be_above_the_threshold_in_its_own_dtype(layout, column, task, threshold, dtype):
    def count(score):
        anchors, row = {"v8": (8400, [*BOX, 1]), "v5": (25200, [*BOX, 1, 1]), "end2end": (300, [*BOX, 1, 3])}[layout]
        row = row + [0.5] * (task == "obb")
        rows = head((anchors, len(row)), row).astype(dtype)
        rows[0, -1, column] = score
        outputs = rows.transpose(0, 2, 1) if layout == "v8" else rows
        return len(listed(outputs, task, score_threshold=threshold, layout=layout))

    assert [count(dtype(threshold)), count(np.nextafter(dtype(threshold), dtype(1)))] == [0, 1]


def test_boxes_and_key_points_are_cut_to_the_frame():
    (found,) = yolo_detections(v8([0, 240, 40, 20, 0.5, -5, 250, 20, 600]), 640, FRAME, "pose", keypoint_shape=(2, 2))
    assert (found.boxes.tolist(), found.keypoints.tolist()) == ([[0, 0, 40, 20]], [[[0, 20], [40, 320]]])


@pytest.mark.parametrize(("task", "numbers"), [("detect", 84), ("segment", 116), ("pose", 56), ("obb", 20)])
def test_nothing_found_has_the_usual_shapes(task, numbers):
    outputs = [np.zeros((2, numbers, 8400)), np.zeros((2, 32, 160, 160))][: 1 + (task == "segment")]
    found = pickle.loads(pickle.dumps(yolo_detections(outputs, 640, FRAME, task)))[1]
    assert (len(found), found.boxes.shape, found.labels.dtype) == (0, (0, 4), np.int64)
    assert task != "segment" or found.masks.to_dense().shape == (0, *FRAME)
    assert task != "pose" or found.keypoints.shape == (0, 17, 3)
    assert task != "obb" or found.rotated_boxes.shape == (0, 5)


def test_arguments_as_people_hold_them():
    plain = v8([*BOX, 0.25, 0.5])
    expected = [(IN_FRAME, 0.5, 1)]
    for outputs in [
        plain[0],
        (plain,),
        {"output0": plain},
        torch.tensor(plain),
        plain.astype(np.float16),
        plain.tolist(),
    ]:
        assert listed(outputs) == expected
    for size in [(*FRAME, 3), np.array(FRAME), np.array([FRAME]), [torch.Size(FRAME)], (320.0, 1280.0)]:
        assert yolo_detections(plain, np.array([640, 640]), size)[0].boxes.tolist() == [IN_FRAME]


def test_a_shape_that_could_be_two_layouts_must_be_named():
    rows = head((252, 6), [10, 30, 20, 34, 0.5, 1])
    with pytest.raises(InputError, match=r'layout: expected "v5" or "end2end"'):
        listed(rows, size=64)
    assert listed(rows, size=64, layout="v5") == [([0, 0, 400, 320], 0.5, 0)]
    assert listed(rows, size=64, layout="end2end") == [([200, 120, 400, 200], 0.5, 1)]


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        (v8([*BOX, 0.5]), {"size": 320}, r"\[B, 4 \+ classes, 2100\].*\[1, 5, 8400\]"),
        (v8([*BOX, 0.5, 0, 0]).transpose(0, 2, 1), {}, r"\[B, 4 \+ classes, 8400\]"),
        (v8([*BOX, 0.5, 0.1]).transpose(0, 2, 1), {}, "transposed"),
        (v8([*BOX, 0.5]), {"class_count": 2}, r"\[B, 4 \+ 2, 8400\]"),
        (v8([*BOX, 3.5]), {}, "scores from 0 to 1"),
        (v8([0.2, 0.4, 0.1, 0.1, 0.5]), {}, "normalised"),
        (v8([*BOX, 0.5]).astype(np.uint8), {}, "outputs.*uint8"),
        (v8([*BOX, 0.5]), {"task": "classify"}, "task"),
        (v8([*BOX, 0.5]), {"task": "segment"}, "prototypes"),
        ([v8([*BOX, 0.5, 1]), np.ones((1, 160, 160, 1))], {"task": "segment"}, r"\[1, 32, 160, 160\]"),
        (v8([*BOX, 0.5, *[99, 99, 1] * 4]), {"task": "pose"}, "keypoint_shape"),
        (v8([*BOX, 0.5, *[99, 99, 1] * 21]), {"task": "pose"}, "keypoint_shape"),
        (v8([*BOX, 0.5, *[99, 99] * 30]), {"task": "pose"}, "keypoint_shape"),
        (v8([*BOX, *[0.5] * 60, *[99, 99, 1] * 4]), {"task": "pose"}, "keypoint_shape"),
        (v8([*BOX, 0.5]), {"keypoint_shape": (17, 3)}, "keypoint_shape"),
        (v8([*BOX, 0.5]), {"max_output": -1}, "max_output"),
        (head((300, 6)), {"score_threshold": np.nan}, "score_threshold"),
        (head((300, 6), [80, 290, 120, 310, 0.5, 3]), {"class_count": 3}, "class_count of 3"),
        (head((300, 38)), {"task": "pose"}, "keypoint_shape"),
        (v8([*BOX, 0.5]), {"size": (633, 640)}, "input_size.*multiples of 32"),
        (np.linspace(0, 640, 5040) * np.eye(5)[None, :, :1], {"size": (640, 384)}, "input_size.*and then its width"),
        ([], {}, "outputs"),
        (None, {}, "outputs"),
    ],
)
def test_refusals_say_what_was_expected(outputs, options, message):
    with pytest.raises(InputError, match=message):
        listed(outputs, **options)


@pytest.mark.parametrize(
    "size",
    [640, (70_000, 70_000), (0, 9), (-1, 9), (3, 320, 1280), [FRAME] * 2, [], None, np.zeros((9, 9, 3))],
    ids=str,
)
def test_bad_frame_sizes(size):
    with pytest.raises(InputError, match=r"^frame_size\b"):
        yolo_detections(v8([*BOX, 0.5]), 640, size)


@pytest.mark.parametrize("bad", [None, 5])
def test_the_bad_one_of_several_frame_sizes_is_shown(bad):
    with pytest.raises(InputError, match=f"^frame_size.* {bad}$"):
        yolo_detections(v8([*BOX, 0.5]).repeat(2, 0), 640, [FRAME, bad])
