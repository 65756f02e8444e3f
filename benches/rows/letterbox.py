"""letterbox."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import boxwood.numpy
import boxwood.ops

from ..row import BOXWOOD, Call, Contest, Contestant, Pair, Row, Target, bound, cpu_peer
from ..shapes import random_size

OPENCV, IN_NUMPY = "OpenCV and NumPy", "boxwood.numpy"
SIDE = 640


def by_hand(cv2: Any, frame: NDArray[np.uint8], side: int) -> NDArray[np.float32]:
    """From BGR bytes to RGB floats, as a service would write it, with no needless copy."""
    scale = side / max(frame.shape[:2])
    rows, columns = (max(round(length * scale), 1) for length in frame.shape[:2])
    top, left = (side - rows) // 2, (side - columns) // 2
    borders = top, side - rows - top, left, side - columns - left
    padded = cv2.copyMakeBorder(cv2.resize(frame, (columns, rows)), *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)
    planes: NDArray[np.float32] = padded[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= 255
    return planes


def calls(size: tuple[int, int], side: int) -> tuple[NDArray[np.uint8], Call, Any]:
    frame = torch.randint(256, (*size, 3), dtype=torch.uint8, device="cpu").numpy()

    def prepare() -> Call:
        cv2 = import_module("cv2")
        cv2.setNumThreads(torch.get_num_threads())
        return partial(by_hand, cv2, frame, side)

    return frame, partial(boxwood.numpy.letterbox, frame[..., ::-1], side), prepare


def difference(result: Any, expected: Any) -> str | None:
    """OpenCV rounds to whole grey levels."""
    levels = 255 * np.abs(np.asarray(result) - np.asarray(expected)).max()
    return f"{levels:.1f} grey levels" if levels >= 1 else None


def contest(size: tuple[int, int]) -> Contest:
    frame, ours, prepare = calls(size, SIDE)
    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.letterbox, torch.from_numpy(frame).flip(2), SIDE)),
        # It gets one core, as the clock leaves a thread of torch spinning on the other.
        Contestant(IN_NUMPY, "ours", bound(ours)),
        cpu_peer(OPENCV, prepare, "cv2"),
    ]
    return Contest([torch.from_numpy(frame)], contestants, difference)


def random_pair() -> Pair:
    _, ours, prepare = calls((random_size(3_000), random_size(3_000)), 32 * random_size(40))
    return ours, prepare()


ROWS = [
    Row("letterbox 1080p", partial(contest, (1080, 1920)), [Target(OPENCV, 3)]).with_headline(
        "letterbox of a 1080p frame to 640 x 640"
    ),
    Row("letterbox 12 MP upright", partial(contest, (4032, 3024)), [Target(OPENCV, 1)]),
    Row("letterbox 375 x 500", partial(contest, (375, 500)), [Target(OPENCV, 1)]),
]
SWEEP = {"letterbox": random_pair}
