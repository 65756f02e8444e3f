"""nms and batched_nms."""

import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torchvision
from torch import Tensor

import boxwood.numpy
import boxwood.ops

from .. import workloads
from ..row import (
    BEST_PEER,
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
    cpu_peer,
    scaling_row,
)
from ..runtimes import onnx_peers
from ..shapes import in_both_libraries, random_boxes, random_size
from ..suppression import Spoil, hard_scene, judged, partly_huge, partly_specks, side_by_side

NUMPY = "boxwood.numpy"
BY_IOU = "boxwood by IoU"


def lsnms_peer(boxes: Tensor, scores: Tensor, threshold: float) -> Contestant:
    def prepare() -> Call:
        import lsnms

        # It refuses negative coordinates. In float64 the shift does not round them.
        return partial(lsnms.nms, (boxes.double() - boxes.min()).numpy(), scores.double().numpy(), threshold)

    return cpu_peer("lsnms", prepare, "lsnms")


def powerboxes_peers(boxes: Tensor, scores: Tensor, threshold: float) -> list[Contestant]:
    def prepare(function: str) -> Call:
        import powerboxes

        return partial(getattr(powerboxes, function), boxes.numpy(), scores.double().numpy(), threshold, 0.0)

    # The plain form is quadratic: on many boxes it would only use up the row's time.
    forms = {"powerboxes R-tree": "rtree_nms"} | ({"powerboxes": "nms"} if len(boxes) <= 5_000 else {})
    return [cpu_peer(name, partial(prepare, function), "powerboxes") for name, function in forms.items()]


def contest(boxes: Tensor, scores: Tensor, threshold: float, *extras: Contestant) -> Contest:
    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.nms, boxes, scores, threshold)),
        *extras,
        Contestant(TORCHVISION, "peer", bound(torchvision.ops.nms, boxes, scores, threshold)),
        *onnx_peers(
            "NonMaxSuppression",
            {"boxes": boxes[None], "scores": scores[None, None]},
            {"max_output": torch.tensor([len(boxes)]), "threshold": torch.tensor([threshold])},
            result_type=np.int64,
            read=lambda kept: kept[:, 2],
        ),
        lsnms_peer(boxes, scores, threshold),
        *powerboxes_peers(boxes, scores, threshold),
    ]
    return judged([boxes, scores], contestants, partial(boxwood.ops.nms, iou_threshold=threshold))


def tiny() -> Contest:
    boxes, scores, threshold = workloads.nms("tiny")
    on_arrays = bound(boxwood.numpy.nms, boxes.numpy(force=True), scores.numpy(force=True), threshold)
    return contest(boxes, scores, threshold, Contestant(NUMPY, "ours", on_arrays, cpu_only=True))


def plain(workload: str, times_torchvision: float, times_best_peer: float) -> Row:
    targets = [Target(TORCHVISION, times_torchvision), Target(BEST_PEER, times_best_peer)]
    return Row(f"nms {workload}", lambda: contest(*workloads.nms(workload)), targets)


def awkward(name: str, alter: Callable[[Tensor], Tensor], threshold: float = 0.5) -> Row:
    """5,000 boxes of a kind that defeats a naive spatial index."""

    def build() -> Contest:
        boxes, scores, _ = workloads.nms("proposals")
        return contest(alter(boxes), scores, threshold)

    return Row(f"nms awkward {name}", build, [Target(TORCHVISION, 10)])


def one_huge(boxes: Tensor) -> Tensor:
    centres, half = (boxes[:, :2] + boxes[:, 2:]) / 2, 4 + 4 * torch.rand(len(boxes), 2)
    small = torch.cat([centres - half, centres + half], 1)
    small[0] = torch.tensor([-1e4, -1e4, 1e4, 1e4])
    return small


def far_outliers(boxes: Tensor) -> Tensor:
    boxes[:10] += 1e6 * torch.randn(10, 2).repeat(1, 2)
    return boxes


def thin_strips(boxes: Tensor) -> Tensor:
    """Half span the image's width and half its height, each one to three pixels thick."""
    across, side = boxes[:, 1], boxes.max().expand(len(boxes))
    strips = torch.stack([0 * side, across, side, across + 1 + 2 * torch.rand(len(boxes))], 1)
    strips[::2] = strips[::2, [1, 0, 3, 2]]
    return strips


def batched(workload: str, times_torchvision: float, max_output: int | None = None) -> Row:
    def build() -> Contest:
        operands = workloads.recorded(workload)
        contestants = [
            Contestant(BOXWOOD, "ours", bound(boxwood.ops.batched_nms, *operands, 0.5, max_output=max_output)),
            Contestant(TORCHVISION, "peer", bound(lambda: torchvision.ops.batched_nms(*operands, 0.5)[:max_output])),
        ]
        return judged(operands, contestants, partial(boxwood.ops.batched_nms, iou_threshold=0.5, max_output=max_output))

    name = f"batched_nms {workload}" + (f" max_output={max_output}" if max_output else "")
    # Above this many boxes, torchvision loops over the labels on a GPU.
    gpu_factor = 5 if len(workloads.recorded(workload)[0]) > 25_000 else Row.gpu_factor
    return Row(name, build, [Target(TORCHVISION, times_torchvision)], gpu_factor)


def by_smaller(workload: str) -> Row:
    """torchvision has no such metric, so the yardstick is our own NMS by IoU."""

    def build() -> Contest:
        operands = workloads.recorded(workload)
        contestants = [
            Contestant(BOXWOOD, "ours", bound(boxwood.ops.batched_nms, *operands, 0.5, metric="ios")),
            Contestant(BY_IOU, "yardstick", bound(boxwood.ops.batched_nms, *operands, 0.5)),
        ]
        return Contest(operands, contestants)

    return Row(f"batched_nms by ios {workload}", build, [])


def scaling(workload: str) -> Row:
    def at_scale(scale: int) -> tuple[list[Tensor], Callable[[], Call]]:
        draws = [workloads.nms(workload) for _ in range(scale)]
        operands = side_by_side([draw[:2] for draw in draws])
        return operands, bound(boxwood.ops.nms, *operands, draws[0][2])

    return scaling_row(f"nms scaling {workload}", at_scale)


def batched_scaling(workload: str) -> Row:
    def at_scale(scale: int) -> tuple[list[Tensor], Callable[[], Call]]:
        operands = side_by_side([workloads.recorded(workload)] * scale)
        return operands, bound(boxwood.ops.batched_nms, *operands, 0.5)

    return scaling_row(f"batched_nms scaling {workload}", at_scale)


def random_scene(name: str) -> Pair:
    count = random_size(8_000)
    boxes, scores, labels = random_boxes(count, 800, 600), torch.rand(count), torch.randint(random_size(100), (count,))
    scores = random.choice([scores, scores, scores.round(decimals=1)])
    operands = [boxes, scores, labels] if name == "batched_nms" else [boxes, scores]
    return in_both_libraries(name, "forward", *operands, random.uniform(0.1, 0.9))


def scene_cliff(spoil: Spoil, threshold: float, most: float, multiple: int, metric: str = "iou") -> Cliff:
    hard, boxes, scores = hard_scene(spoil, 20_000, 3_000, multiple)
    return Cliff(
        partial(boxwood.ops.nms, hard, scores, threshold, metric=metric),
        partial(boxwood.ops.nms, boxes, scores, threshold, metric=metric),
        [boxes, scores],
        most,
    )


def one_vanishing(boxes: Tensor, _side: float) -> Tensor:
    boxes[len(boxes) // 2] = torch.tensor([0, 0, 1e-17, 1e-17])
    return boxes


def heap_of_specks(boxes: Tensor, _side: float) -> Tensor:
    boxes[: len(boxes) // 4] /= 1_000
    return boxes


def lines_both_ways(boxes: Tensor, _side: float) -> Tensor:
    boxes[:, 2:] = boxes[:, :2] + torch.tensor([[600, 0.5], [0.5, 600]]).repeat(len(boxes) // 2, 1)
    return boxes


ROWS = [
    Row("nms tiny", tiny, [Target(TORCHVISION, 1.5), Target(BEST_PEER, 1.2, subject=NUMPY)]),
    plain("frame", 10, 1.5).with_headline("nms of 1,000 boxes"),
    plain("proposals", 150, 4).with_headline("nms of 5,000 boxes"),
    plain("crowded", 50, 3),
    plain("slide", 1_000, 10).with_headline("nms of 100,000 boxes"),
    awkward("one huge box", one_huge),
    awkward("far outliers", far_outliers),
    awkward("thin strips", thin_strips),
    awkward("threshold 0.2", lambda boxes: boxes, threshold=0.2),
    scaling("proposals"),
    scaling("slide"),
    batched("detr_mosaic_multilabel", 15).with_headline("batched_nms of 8,869 boxes in 69 classes"),
    batched("detr_mosaic_multilabel", 50, max_output=300),
    batched("mtcnn_astronaut_dense", 80),
    by_smaller("mtcnn_astronaut_dense"),
    batched_scaling("mtcnn_astronaut_dense"),
]
SWEEP = {name: partial(random_scene, name) for name in ("nms", "batched_nms")}
PEER_PACKAGES = ["lsnms", "onnxruntime", "openvino", "powerboxes"]
CLIFFS = {
    "nms with one vanishing box": partial(scene_cliff, one_vanishing, 0.5, 1.3),
    "nms of vanishing boxes": partial(scene_cliff, lambda boxes, _: boxes * 1e-18, 0.5, 4),
    "nms of identical boxes at threshold 1": partial(scene_cliff, lambda boxes, _: boxes[[0] * len(boxes)], 1, 2),
    "nms of 35% huge boxes": partial(scene_cliff, partial(partly_huge, 0.35), 0.5, 4),
    "nms of 90% huge boxes": partial(scene_cliff, partial(partly_huge, 0.9), 0.5, 4),
    "nms of 35% huge boxes at threshold 0.1": partial(scene_cliff, partial(partly_huge, 0.35), 0.1, 4),
    "nms of lines both ways": partial(scene_cliff, lines_both_ways, 0.5, 4),
    **{
        f"nms by ios {name}": partial(scene_cliff, spoil, 0.5, 4, metric="ios")
        for name, spoil in {
            "with one vanishing box": one_vanishing,
            "of 25% specks": partial(partly_specks, 0.25),
            "of 90% specks": partial(partly_specks, 0.9),
            "with a heap of specks": heap_of_specks,
            "of 5% huge boxes": partial(partly_huge, 0.05),
            "of 35% huge boxes": partial(partly_huge, 0.35),
            "of lines both ways": lines_both_ways,
        }.items()
    },
}
