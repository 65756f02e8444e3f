"""merge_boxes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import BOXWOOD, Call, Cliff, Contest, Contestant, Row, Target, bound, cpu_peer, scaling_row
from ..suppression import Spoil, hard_scene, partly_huge, partly_specks, side_by_side

SAHI = "SAHI"
ENSEMBLE_BOXES = "ensemble-boxes"
SETTINGS: dict[str, dict[str, Any]] = {
    "union": {"iou_threshold": 0.5, "metric": "ios", "method": "union"},
    "weighted": {"iou_threshold": 0.55, "metric": "iou", "method": "weighted"},
}


def union(workload: str) -> Contest:
    """SAHI is timed only as far as its lists of indices. It then merges Python objects, one pair at a time."""
    boxes, scores, labels = workloads.recorded(workload)

    def prepare() -> Call:
        from sahi.postprocess.combine import batched_greedy_nmm

        call = partial(batched_greedy_nmm, torch.column_stack([boxes, scores, labels]).numpy(), "IOS", 0.5)
        call()  # The first call may compile its loops, and would be the only one that there is time for.
        return call

    def leaders(result: Any) -> np.ndarray:
        if isinstance(result, tuple):
            return result[2][result[3]].numpy()  # type: ignore[no-any-return]
        found = np.zeros(len(boxes), np.int64)
        for leader, members in result.items():
            found[[leader, *members]] = leader
        return found

    def difference(result: Any, expected: Any) -> str | None:
        """It breaks ties in scores by the boxes, and also merges at an overlap that equals the threshold."""
        strays = int((leaders(result) != leaders(expected)).sum())
        return f"{strays:,} boxes in other groups" if strays > 1e-3 * len(boxes) else None

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.merge_boxes, boxes, scores, idxs=labels, **SETTINGS["union"]))
    return Contest([boxes, scores, labels], [ours, cpu_peer(SAHI, prepare, "sahi")], difference)


def weighted(workload: str) -> Contest:
    boxes, scores, labels = workloads.recorded(workload)
    # The peer takes only boxes within the unit square.
    boxes = (boxes - boxes.min()) / (boxes.max() - boxes.min())

    def prepare() -> Call:
        from ensemble_boxes import weighted_boxes_fusion

        return partial(weighted_boxes_fusion, [boxes.numpy()], [scores.numpy()], [labels.numpy()], iou_thr=0.55)

    def difference(result: Any, expected: Any) -> str | None:
        """It rounds its sums to float32, and breaks ties the other way, so a few groups differ."""
        got, wanted = (torch.column_stack([*map(torch.as_tensor, each[:2])]).double() for each in (result, expected))
        strays = int((torch.cdist(got, wanted).amin(1) > 1e-5).sum()) + abs(len(got) - len(wanted))
        return f"{strays:,} other groups, of {len(wanted):,}" if strays > 1e-2 * len(wanted) else None

    ours = bound(boxwood.ops.merge_boxes, boxes, scores, idxs=labels, **SETTINGS["weighted"])
    contestants = [Contestant(BOXWOOD, "ours", ours), cpu_peer(ENSEMBLE_BOXES, prepare, "ensemble_boxes")]
    return Contest([boxes, scores, labels], contestants, difference)


def at_scale(method: str, multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    operands = side_by_side([workloads.recorded("mtcnn_astronaut_dense")[:2]] * multiple)
    return operands, bound(boxwood.ops.merge_boxes, *operands, **SETTINGS[method])


def scene_cliff(method: str, spoil: Spoil, multiple: int) -> Cliff:
    hard, boxes, scores = hard_scene(spoil, 5_000, 1_500, multiple)
    merge = partial(boxwood.ops.merge_boxes, scores=scores, **SETTINGS[method])
    return Cliff(partial(merge, hard), partial(merge, boxes), [boxes, scores], most=4)


WORKLOADS = {"detr_mosaic_multilabel": 20, "mtcnn_astronaut_dense": 50}
ROWS = [
    *(
        Row(f"merge_boxes union {name}", partial(union, name), [Target(SAHI, times)])
        for name, times in WORKLOADS.items()
    ),
    *(
        Row(f"merge_boxes weighted {name}", partial(weighted, name), [Target(ENSEMBLE_BOXES, 200)])
        for name in WORKLOADS
    ),
    *(scaling_row(f"merge_boxes {method} scaling boxes", partial(at_scale, method)) for method in SETTINGS),
]
PEER_PACKAGES = ["ensemble-boxes", "sahi"]
CLIFFS = {
    f"merge_boxes {method} of {name}": partial(scene_cliff, method, spoil)
    for method in SETTINGS
    for name, spoil in {
        "35% huge boxes": partial(partly_huge, 0.35),
        "25% specks": partial(partly_specks, 0.25),
    }.items()
}
