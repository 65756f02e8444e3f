"""crop_boxes beside OpenCV, and RoIAlign of a photograph beside a loop of `interpolate`."""

import math
import random
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import (
    BOXWOOD,
    TORCHVISION,
    Call,
    Cliff,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    scaling_row,
)
from ..shapes import random_boxes, random_size

Array = NDArray[Any]
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SIZE, LINE_SIZE = (224, 224), (48, 320)
RESIZE, BLOB, WARP, INTERPOLATE = "cv2.resize loop", "cv2.resize and blobFromImages", "OpenCV", "interpolate loop"
ADAPTIVE = "boxwood adaptive"


def slices(boxes: Array) -> list[tuple[slice, slice]]:
    return [(slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))) for x1, y1, x2, y2 in boxes.clip(min=0)]


def with_opencv(name: str, function: Callable[..., Any], *args: Any) -> Contestant:
    """OpenCV gets as many threads as torch. It rounds boxes and pixels, so its results are not compared."""

    def prepare() -> Call:
        cv2 = import_module("cv2")
        cv2.setNumThreads(torch.get_num_threads())
        return partial(function, cv2, *args)

    return Contestant(name, "yardstick", prepare, cpu_only=True, needs=["cv2"])


def resize_each(cv2: Any, image: Array, windows: list[tuple[slice, slice]]) -> list[Array]:
    return [cv2.resize(image[window], SIZE) for window in windows]


def as_batch(cv2: Any, crops: list[Array]) -> Array:
    return cv2.dnn.blobFromImages(crops, 1 / STD[0], mean=MEAN)


def warp_each(cv2: Any, image: Array, lines: Array) -> Array:
    crops = []
    for x, y, width, height, degrees in lines.tolist():
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        axes = np.array([[cos, sin], [-sin, cos]]) * [width / LINE_SIZE[1], height / LINE_SIZE[0]]
        corner = np.array([x, y]) - 0.5 - axes @ (np.array(LINE_SIZE[::-1]) / 2 - 0.5)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crops.append(cv2.warpAffine(image, np.column_stack([axes, corner]), LINE_SIZE[::-1], flags=flags))
    return as_batch(cv2, crops)


def through_torchvision(image: Tensor, boxes: Tensor, size: tuple[int, int], ratio: int) -> Tensor:
    crops = torchvision.ops.roi_align(image.permute(2, 0, 1)[None].float(), [boxes], size, 1.0, ratio, True)
    mean, std = (torch.tensor(values[: image.shape[2]]).to(crops)[:, None, None] for values in (MEAN, STD))
    return (crops - mean) / std


def frame(count: int) -> Contest:
    image, boxes, _ = workloads.frame(count)
    operands = torch.tensor(image), torch.tensor(boxes)
    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.crop_boxes, *operands, SIZE, 1, MEAN, STD)),
        Contestant(ADAPTIVE, "yardstick", bound(boxwood.ops.crop_boxes, *operands, SIZE, -1, MEAN, STD)),
        Contestant(TORCHVISION, "peer", bound(through_torchvision, *operands, SIZE, 1)),
        with_opencv(RESIZE, resize_each, image, slices(boxes)),
        with_opencv(BLOB, lambda cv2: as_batch(cv2, resize_each(cv2, image, slices(boxes)))),
    ]
    return Contest(operands, contestants)


def text_lines() -> Contest:
    image, _, lines = workloads.frame()
    operands = torch.tensor(image), torch.tensor(lines)
    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.crop_boxes, *operands, LINE_SIZE, 1, MEAN, STD, rotated=True)),
        Contestant(
            ADAPTIVE, "yardstick", bound(boxwood.ops.crop_boxes, *operands, LINE_SIZE, -1, MEAN, STD, rotated=True)
        ),
        with_opencv(WARP, warp_each, image, lines),
    ]
    return Contest(operands, contestants)


def float_frame() -> Contest:
    image, boxes, _ = workloads.frame()
    planes, windows, tables = (
        torch.tensor(image).permute(2, 0, 1)[None].contiguous() / 255,
        slices(boxes),
        [torch.tensor(boxes)],
    )

    def interpolate_each() -> Tensor:
        resize = partial(torch.nn.functional.interpolate, size=SIZE, mode="bilinear")
        return torch.cat([resize(planes[:, :, rows, columns]) for rows, columns in windows])

    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.roi_align, planes, tables, SIZE, 1.0, 1, True)),
        Contestant(ADAPTIVE, "yardstick", bound(boxwood.ops.roi_align, planes, tables, SIZE, 1.0, -1, True)),
        Contestant(TORCHVISION, "peer", bound(torchvision.ops.roi_align, planes, tables, SIZE, 1.0, 1, True)),
        Contestant(INTERPOLATE, "yardstick", bound(interpolate_each)),
    ]
    return Contest([planes, *tables], contestants)


def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    operands = [torch.tensor(array) for array in workloads.frame(10 * multiple)[:2]]
    return operands, bound(boxwood.ops.crop_boxes, *operands, SIZE)


def random_crops() -> Pair:
    height, width, channels = random_size(1200), random_size(1200), random.choice([1, 3, 3])
    image = torch.randint(256, (height, width, channels), dtype=torch.uint8)
    arguments = (
        image,
        random_boxes(random_size(30), width, height),
        (random_size(256), random_size(256)),
        random.choice([-1, 1, 2]),
    )
    return partial(boxwood.ops.crop_boxes, *arguments, MEAN[:channels], STD[:channels]), partial(
        through_torchvision, *arguments
    )


def held_as(arrange: Callable[[Tensor], Tensor], is_rotated: bool, multiple: int) -> Cliff:
    """A frame that lies otherwise in memory, beside a plain one."""
    image, boxes, lines = map(torch.tensor, workloads.frame(3 * multiple))
    crop = partial(
        boxwood.ops.crop_boxes,
        boxes=lines if is_rotated else boxes,
        output_size=LINE_SIZE if is_rotated else SIZE,
        rotated=is_rotated,
    )
    return Cliff(partial(crop, arrange(image)), partial(crop, image), [image], most=3)


ROWS = [
    Row("crop_boxes frame", partial(frame, 50), [Target(RESIZE, 1.5)]).with_headline(
        "crop_boxes of 50 boxes from a 1080p frame"
    ),
    Row("crop_boxes frame, 3 boxes", partial(frame, 3), [Target(RESIZE, 1.5)]),
    Row("crop_boxes text lines", text_lines, [Target(WARP, 2)]),
    Row("roi_align forward frame", float_frame, [Target(INTERPOLATE, 1.5)]),
    scaling_row("crop_boxes scaling boxes", at_scale),
]
SWEEP = {"crop_boxes": random_crops}
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "planar": lambda image: image.permute(2, 0, 1).contiguous().permute(1, 2, 0),
    "transposed": lambda image: image.transpose(0, 1).contiguous().transpose(0, 1),
}
CLIFFS = {
    f"crop_boxes of a {name} frame{', rotated' * is_rotated}": partial(held_as, arrange, is_rotated)
    for name, arrange in LAYOUTS.items()
    for is_rotated in (False, True)
}
PEER_PACKAGES = ["opencv-python-headless"]
