"""Masks as runs, and connected components."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import boxwood.numpy
import boxwood.ops
from boxwood import RleMasks

from .. import workloads
from ..row import BOXWOOD, Call, Contest, Contestant, Pair, Row, Target, bound, cpu_peer, scaling_row
from ..shapes import random_size
from ..suppression import kept_difference
from .masks import NMS_THRESHOLD, ellipses
from .paste_masks import FULL_HD
from .resize import interpolated

DENSE_WAY, PYCOCOTOOLS, OPENCV, COMPACT_MASK = "interpolate and pycocotools", "pycocotools", "OpenCV", "CompactMask"
LABELS_ALONE = "OpenCV, labels alone"
TWELVE_MP = (3_000, 4_000)
SMALLEST_REGION = 100


def encoded(masks: Tensor) -> list[Any]:
    from pycocotools import mask as coco

    return [coco.encode(np.asfortranarray(mask.numpy())) for mask in masks.view(torch.uint8)]


def differing_pixels(ours: RleMasks, theirs: RleMasks) -> int:
    either = RleMasks.concatenate([ours, theirs]).united(np.tile(np.arange(len(ours)), 2))
    return int((2 * either.areas - ours.areas - theirs.areas).sum())


def record_difference(result: Any, expected: Any) -> str | None:
    """A value that is within rounding of the threshold may fall on either side of it."""
    ours, theirs = RleMasks.from_coco(result), RleMasks.from_coco(expected)
    strays = differing_pixels(ours, theirs)
    return f"{strays:,} pixels" if strays > 1e-5 * theirs.areas.sum() else None


def to_coco(logits: Tensor, size: Sequence[int], chain: dict[str, Any]) -> Contest:
    """The dense way takes one mask at a time, which is faster than all at once, and needs far less memory."""

    def dense_way() -> list[Any]:
        return [record for mask in logits.split(1) for record in encoded(interpolated(mask, size, **chain) > 0)]

    ours = Contestant(BOXWOOD, "ours", bound(lambda: RleMasks.from_resized(logits, size, **chain).to_coco()))
    return Contest([logits], [ours, cpu_peer(DENSE_WAY, bound(dense_way), PYCOCOTOOLS)], record_difference)


def sam_to_coco(size: Sequence[int]) -> Contest:
    return to_coco(workloads.sam()[0], size, workloads.SAM_CHAIN)


def noise_to_coco() -> Contest:
    """The worst case, with a run for every other pixel."""
    return to_coco(torch.randn(4, *FULL_HD), FULL_HD, {})


def sam_runs(size: Sequence[int]) -> RleMasks:
    return RleMasks.from_resized(workloads.sam()[0], size, **workloads.SAM_CHAIN)


def from_dense() -> Contest:
    masks = torch.from_numpy(sam_runs(FULL_HD).to_dense()).clone()
    ours = Contestant(BOXWOOD, "ours", bound(lambda: RleMasks.from_dense(masks).to_coco()))
    return Contest([masks], [ours, cpu_peer(PYCOCOTOOLS, bound(encoded, masks), PYCOCOTOOLS)], record_difference)


def nms() -> Contest:
    masks, scores = sam_runs(TWELVE_MP), workloads.sam()[1]

    def supervision() -> Call:
        from supervision import CompactMask, Detections

        corners, rows = boxwood.numpy.masks_to_boxes(masks), {"row": np.arange(len(masks))}
        compact = CompactMask.from_coco_rle(masks.to_coco(), corners, TWELVE_MP)
        found = Detections(corners, mask=compact, confidence=scores.numpy(), data=rows)

        def call() -> Any:
            kept = found.with_nms(NMS_THRESHOLD, class_agnostic=True, overlap_on="mask")
            return kept.data["row"][np.argsort(-kept.confidence)]

        return call

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.mask_nms, masks, scores, NMS_THRESHOLD))
    return Contest(
        [scores], [ours, cpu_peer(COMPACT_MASK, supervision, "supervision")], partial(kept_difference, scores)
    )


def large_regions(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    import cv2

    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    is_kept = statistics[:, cv2.CC_STAT_AREA] >= SMALLEST_REGION
    is_kept[0] = False
    return is_kept.take(labels)


def small_regions() -> Contest:
    masks = sam_runs(TWELVE_MP)[::4]

    def opencv() -> Call:
        dense = masks.to_dense()
        return lambda: [large_regions(~large_regions(~mask)) for mask in dense]

    def difference(result: Any, expected: Any) -> str | None:
        ours, theirs = (
            each if isinstance(each, RleMasks) else RleMasks.from_dense(each) for each in (result, expected)
        )
        return None if ours == theirs else "other pixels"

    ours = Contestant(BOXWOOD, "ours", bound(masks.without_small_regions, SMALLEST_REGION, SMALLEST_REGION))
    return Contest([], [ours, cpu_peer(OPENCV, opencv, "cv2")], difference)


def components_by_opencv(masks: Tensor) -> list[Any]:
    """It gives the labels and a table of areas, and is not made to spread those over the pixels."""
    import cv2

    return [cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8) for mask in masks.numpy()]


def labels_by_opencv(masks: Tensor) -> list[Any]:
    import cv2

    return [cv2.connectedComponents(mask.view(np.uint8), connectivity=8) for mask in masks.numpy()]


def components() -> Contest:
    masks = workloads.sam()[0] > 0

    def areas(result: Any) -> Tensor:
        if isinstance(result, tuple):
            return result[1]  # type: ignore[no-any-return]
        return torch.tensor(np.array([table[labels, -1] * (labels > 0) for _, labels, table, _ in result]))

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.connected_components, masks))
    peer = cpu_peer(OPENCV, bound(components_by_opencv, masks), "cv2")
    labelling = Contestant(LABELS_ALONE, "yardstick", bound(labels_by_opencv, masks), cpu_only=True, needs=["cv2"])
    return Contest(
        [masks], [ours, peer, labelling], lambda *results: None if torch.equal(*map(areas, results)) else "other areas"
    )


def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    """A multiple is of the image's sides, which the number of runs follows."""
    logits, size = workloads.sam()[0], (600 * multiple, 800 * multiple)
    return [logits], bound(lambda: RleMasks.from_resized(logits, size, **workloads.SAM_CHAIN).to_coco())


def random_masks() -> Tensor:
    masks = ellipses(random_size(40), random_size(600), random_size(600))
    return masks ^ (torch.rand(masks.shape) < torch.rand(()) ** 6)


def random_encoding() -> Pair:
    masks = random_masks()
    return lambda: RleMasks.from_dense(masks[:, None]).to_coco(), partial(encoded, masks)


def random_components() -> Pair:
    masks = random_masks()
    return partial(boxwood.ops.connected_components, masks[:, None]), partial(components_by_opencv, masks)


ROWS = [
    Row("RleMasks from_resized sam 1080p", partial(sam_to_coco, FULL_HD), [Target(DENSE_WAY, 30)]).with_headline(
        "RleMasks from SAM's logits to COCO at 1080p"
    ),
    Row("RleMasks from_resized sam 12MP", partial(sam_to_coco, TWELVE_MP), [Target(DENSE_WAY, 120)]),
    Row("RleMasks from_resized noise", noise_to_coco, [Target(DENSE_WAY, 1)]),
    Row("RleMasks from_dense sam", from_dense, [Target(PYCOCOTOOLS, 8)]),
    Row("RleMasks mask_nms sam", nms, [Target(COMPACT_MASK, 3)]),
    Row("RleMasks without_small_regions sam", small_regions, [Target(OPENCV, 100)]),
    scaling_row("RleMasks scaling sides", at_scale),
    Row("connected_components sam", components, [Target(OPENCV, 1.5)]),
]
SWEEP = {"RleMasks.from_dense": random_encoding, "connected_components": random_components}
PEER_PACKAGES = ["opencv-python-headless", "pycocotools", "supervision"]
