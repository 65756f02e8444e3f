"""box_iou."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import BOXWOOD, TORCHVISION, Call, Contest, Contestant, Pair, Row, Target, bound, scaling_row
from ..shapes import random_size

PEERS = {
    "iou": "box_iou",
    "giou": "generalized_box_iou",
    "diou": "distance_box_iou",
    "ciou": "complete_box_iou",
}


def scene(count: int) -> Tensor:
    return workloads.scattered_boxes(count, 1_333, 800, 16, 500)


def matrix(metric: str, draw: Callable[[], tuple[Tensor, Tensor]]) -> Contest:
    boxes = draw()
    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.box_iou, *boxes, metric=metric))
    return Contest(
        boxes, [ours, Contestant(TORCHVISION, "peer", bound(getattr(torchvision.ops, PEERS[metric]), *boxes))]
    )


def loss_calls(metric: str, count: int) -> tuple[list[Tensor], Call, Call]:
    """The operands, and then our gradient and torchvision's, each with its forward pass."""
    targets = scene(count)
    predicted = (targets + 3 * torch.randn(count, 4)).requires_grad_()
    peer = getattr(torchvision.ops, f"{PEERS[metric]}_loss")

    def ours(predicted: Tensor, targets: Tensor) -> Tensor:
        return 1 - boxwood.ops.box_iou(predicted, targets, aligned=True, metric=metric)

    def gradient(loss: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss(predicted, targets).sum(), predicted)

    return [predicted, targets], partial(gradient, ours), partial(gradient, peer)


def loss(metric: str) -> Contest:
    operands, ours, theirs = loss_calls(metric, 4_096)
    return Contest(operands, [Contestant(BOXWOOD, "ours", bound(ours)), Contestant(TORCHVISION, "peer", bound(theirs))])


def at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    operands = [scene(20), scene(100_000 * multiple)]
    return operands, bound(boxwood.ops.box_iou, *operands)


def random_matrix(metric: str) -> Pair:
    boxes = [scene(random_size(2_000)) for _ in range(2)]
    return partial(boxwood.ops.box_iou, *boxes, metric=metric), partial(getattr(torchvision.ops, PEERS[metric]), *boxes)


ROWS = [
    Row("box_iou anchors", partial(matrix, "iou", workloads.anchors), [Target(TORCHVISION, 40)]).with_headline(
        "box_iou of 20 objects with 243,000 anchors"
    ),
    Row(
        "box_iou giou 2,000 x 2,000",
        partial(matrix, "giou", lambda: (scene(2_000), scene(2_000))),
        [Target(TORCHVISION, 25)],
    ),
    *(Row(f"box_iou {metric} loss", partial(loss, metric), [Target(TORCHVISION, 1)]) for metric in ("giou", "ciou")),
    scaling_row("box_iou scaling boxes", at_scale),
]
SWEEP = {
    "box_iou": partial(random_matrix, "iou"),
    "box_iou ciou": partial(random_matrix, "ciou"),
    "box_iou giou loss": lambda: loss_calls("giou", random_size(50_000))[1:],
}
