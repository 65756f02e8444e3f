"""From the outputs of a YOLO model to each frame's detections, for `boxwood.numpy`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood import _arguments, _arrays, _native
from boxwood._errors import refusal
from boxwood._rle import RleMasks

_MOST_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class YoloDetections:
    """What was found in one frame, in its pixels. Every field lists the same K objects, best first."""

    __module__ = "boxwood.numpy"

    boxes: NDArray[np.float32]
    """`[K, 4]`, as (x1, y1, x2, y2). They are cut to the frame, except those around rotated boxes."""
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    masks: RleMasks | None = None
    """For the task `"segment"`."""
    keypoints: NDArray[np.float32] | None = None
    """For `"pose"`: `[K, points, 2 or 3]`, as x and y within the frame, and any confidence."""
    rotated_boxes: NDArray[np.float32] | None = None
    """For `"obb"`: `[K, 5]`, as (cx, cy, w, h, degrees counter-clockwise on screen)."""

    def __len__(self) -> int:
        return len(self.scores)


def yolo_detections(
    outputs: ArrayLike | Sequence[ArrayLike] | Mapping[Any, ArrayLike],
    input_size: int | Sequence[int],
    frame_size: Sequence[int] | Sequence[Sequence[int]],
    task: str = "detect",
    score_threshold: float = 0.25,
    iou_threshold: float = 0.7,
    max_output: int = 300,
    *,
    class_agnostic: bool = False,
    layout: str | None = None,
    class_count: int | None = None,
    keypoint_shape: Sequence[int] | None = None,
) -> list[YoloDetections]:
    """Decodes the outputs of YOLOv5, v8, 11 or 26, suppresses duplicates, and undoes `letterbox`.

    Args:
        outputs: The head, or the list or dictionary that a runtime returns, which for masks also has the prototypes.
        input_size: The height and width that `letterbox` was given, or one number for both.
        frame_size: The frame's height and width, or its `shape`. For frames of several sizes, a list of those.
        task: `"detect"`, `"segment"`, `"pose"` or `"obb"`.
        score_threshold: Only scores strictly above this count.
        iou_threshold: As for `nms`. A head that has chosen its detections itself is not suppressed again.
        max_output: The most detections in each frame.
        class_agnostic: Whether classes suppress each other.
        layout: `"v5"`, `"v8"` or `"end2end"`, if the head's shape leaves that open or its strides are unusual.
        class_count: How many classes the model has. If it is given, it is checked.
        keypoint_shape: How many key points an object has, and 2, or 3 with a confidence. COCO's 17 need not be given.

    Returns:
        A record for each image of the batch.
    """
    settings = {
        "task": _arguments.choice("task", task, ("detect", "segment", "pose", "obb")),
        "score_threshold": _arguments.real("score_threshold", score_threshold),
        "iou_threshold": _arguments.real("iou_threshold", iou_threshold),
        "max_output": _arguments.count("max_output", max_output),
        "class_agnostic": _arguments.flag("class_agnostic", class_agnostic),
        "layout": None if layout is None else _arguments.choice("layout", layout, ("v5", "v8", "end2end")),
        "class_count": None if class_count is None else _arguments.count("class_count", class_count),
        "keypoint_shape": None if keypoint_shape is None else _two("keypoint_shape", keypoint_shape),
    }
    size = _two("input_size", _arguments.pair("input_size", input_size))
    return [
        YoloDetections(
            _floats(boxes, -1, 4),
            _floats(scores, -1),
            np.frombuffer(labels, np.int64),
            None if masks is None else RleMasks._of(masks),
            None if keypoints is None else _floats(keypoints[0], *keypoints[1]),
            None if rotated is None else _floats(rotated, -1, 5),
        )
        for (boxes, scores, labels), masks, keypoints, rotated in _native.yolo_frames(
            _outputs(outputs), size, _frame_sizes(frame_size), settings
        )
    ]


def _floats(data: bytearray, *shape: int) -> NDArray[np.float32]:
    return np.frombuffer(data, np.float32).reshape(shape)


def _two(name: str, value: Any) -> list[int]:
    if not _arguments.is_list(value) or len(value) != 2:
        raise refusal(name, "two numbers", repr(value))
    return [_arguments.count(name, number) for number in value]


def _outputs(outputs: Any) -> list[_arrays.Array]:
    if isinstance(outputs, Mapping):
        outputs = list(outputs.values())
    is_several = isinstance(outputs, list | tuple) and not (outputs and isinstance(outputs[0], list | tuple))
    return [_arrays.features("outputs", each) for each in (outputs if is_several else [outputs])]


def _frame_sizes(value: Any) -> list[list[int]]:
    sizes = _arrays.array("frame_size", value).tolist() if hasattr(value, "shape") and len(value.shape) < 3 else value
    is_several = isinstance(sizes, list | tuple) and (not sizes or any(map(_arguments.is_list, sizes)))
    found = []
    for size in sizes if is_several else [sizes]:
        if not _arguments.is_list(size) or len(size) not in (2, 3):
            raise refusal(
                "frame_size", "a height and a width, or a list of such", f"{type(size).__name__} {size!s:.60}"
            )
        if len(size) == 3 and _arguments.count("frame_size", size[2]) > _MOST_CHANNELS:
            raise refusal("frame_size", "a height and a width, and then at most 4 channels", tuple(size))
        found.append(_two("frame_size", size[:2]))
    return found
