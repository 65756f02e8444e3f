"""The operators on rotated boxes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import boxwood.ops

from .. import workloads
from ..row import (
    BOXWOOD,
    MMCV,
    TENFOLD,
    TORCHVISION,
    ULTRALYTICS,
    Call,
    Cliff,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    mmcv_peer,
    scaling_row,
)
from ..shapes import large_output, random_size
from ..suppression import Spoil, hard_scene, kept_difference, partly_huge
from ..variants import PASSES, in_each_variant, layout_targets, leaf, one_pass

FACES = "mtcnn_astronaut_rotated"
AS_YOLO: dict[str, Any] = {"metric": "probiou", "greedy": False}


def for_mmcv(boxes: Tensor) -> Tensor:
    return torch.column_stack([boxes[:, :-1], -boxes[:, -1].deg2rad()])


def iou_difference(result: Tensor, expected: Tensor) -> str | None:
    """The peers are wrong on a few pairs in a million, so those are left to the tests."""
    strays = int(((result - expected.to(result.device)).abs() > 1e-4).sum())
    return f"{strays:,} pairs" if strays > 1e-4 * expected.numel() else None


def iou() -> Contest:
    boxes = workloads.recorded(FACES)[0]
    first, second = boxes[torch.randperm(len(boxes))[:2_000]].chunk(2)
    contestants = [Contestant(BOXWOOD, "ours", bound(boxwood.ops.box_iou_rotated, first, second))]
    if hasattr(torch.ops.torchvision, "box_iou_rotated"):
        contestants.append(Contestant(TORCHVISION, "peer", bound(torchvision.ops.box_iou, first, second, "cxcywhr")))
    contestants.append(mmcv_peer(lambda ops: partial(ops.box_iou_rotated, for_mmcv(first), for_mmcv(second))))
    return Contest([first, second], contestants, iou_difference)


def nms() -> Contest:
    boxes, scores, _ = workloads.recorded(FACES)

    def prepare_mmcv(ops: Any) -> Call:
        converted = for_mmcv(boxes)
        return lambda: ops.nms_rotated(converted, scores, 0.5)[1]

    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.nms_rotated, boxes, scores, 0.5))
    return Contest([boxes, scores], [ours, mmcv_peer(prepare_mmcv)], partial(kept_difference, scores))


def oriented_yolo() -> Contest:
    boxes, scores, _ = workloads.recorded(FACES)

    def prepare_ultralytics() -> Call:
        from ultralytics.utils.metrics import batch_probiou
        from ultralytics.utils.nms import TorchNMS

        # Its angles are those of mmcv.
        return partial(TorchNMS.fast_nms, for_mmcv(boxes), scores, 0.5, iou_func=batch_probiou)

    contestants = [
        Contestant(BOXWOOD, "ours", bound(boxwood.ops.nms_rotated, boxes, scores, 0.5, **AS_YOLO)),
        Contestant(ULTRALYTICS, "peer", prepare_ultralytics, needs=["ultralytics"]),
    ]
    return Contest([boxes, scores], contestants, partial(kept_difference, scores))


def scene_cliff(spoil: Spoil, multiple: int) -> Cliff:
    *upright, scores = hard_scene(spoil, 5_000, 1_500, multiple)
    hard, ordinary = (
        torch.column_stack([torchvision.ops.box_convert(boxes, "xyxy", "cxcywh"), 180 * torch.rand(len(boxes))])
        for boxes in upright
    )
    suppress = partial(boxwood.ops.nms_rotated, scores=scores, iou_threshold=0.5, **AS_YOLO)
    return Cliff(partial(suppress, hard), partial(suppress, ordinary), [ordinary, scores], most=4)


def nms_at_scale(multiple: int, **options: Any) -> tuple[list[Tensor], Callable[[], Call]]:
    boxes, scores, _ = workloads.recorded(FACES)
    step = 2 * float(boxes[:, :4].max())
    tiles = [boxes + step * torch.tensor([*divmod(nth, 2), 0, 0, 0]) for nth in range(multiple)]
    operands = [torch.cat(tiles), scores.repeat(multiple)]
    return operands, bound(boxwood.ops.nms_rotated, *operands, 0.5, **options)


def thin_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    """Ever more lines on the two diagonals of one scene. Their bounds say little, and few suppress each other."""
    count = 2_000 * multiple
    angles = 45 + 90 * torch.randint(2, (count,)) + torch.randn(count)
    boxes = torch.column_stack([2_000 * torch.rand(count, 2), torch.tensor([100.0, 3]).expand(count, 2), angles])
    operands = [boxes, torch.rand(count)]
    return operands, bound(boxwood.ops.nms_rotated, *operands, 0.5)


def roi_align(direction: str) -> Contest:
    features, rois, size, scale, ratio = workloads.rotated_roi("box_head")

    def prepare_mmcv(ops: Any) -> Call:
        settings = size, scale, ratio, True, True  # Aligned and clockwise.
        return one_pass(ops.roi_align_rotated, direction, features, for_mmcv(rois), *settings)()

    ours = in_each_variant(boxwood.ops.roi_align_rotated, direction, features, rois, size, scale, ratio)
    return Contest([features, rois], [*ours, mmcv_peer(prepare_mmcv)])


def roi_align_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    features, _, *settings = workloads.rotated_roi("box_head")
    rois = torch.cat([workloads.rotated_roi("box_head")[1] for _ in range(multiple)])
    return [features, rois], bound(boxwood.ops.roi_align_rotated, features, rois, *settings)


def random_overlaps() -> Pair:
    sets = [torch.rand(random_size(500), 5) * torch.tensor([300, 300, 90, 90, 360]) for _ in range(2)]
    return partial(boxwood.ops.box_iou_rotated, *sets), partial(torchvision.ops.box_iou, *sets, "cxcywhr")


def small_images(direction: str, count: int, aligned: bool, multiple: int) -> Cliff:
    """Many images of `count` boxes, beside as many aligned pairs in one."""
    pairs = 100_000 * multiple
    flat = leaf(torch.rand(pairs, 5) * torch.tensor([50, 50, 90, 90, 360]), direction)
    images = leaf(flat[: pairs // (1 if aligned else count)].view(-1, count, 5), direction)
    hard, ordinary = (
        PASSES[direction](boxwood.ops.box_iou_rotated, boxes, boxes.detach().roll(1, 0), is_aligned)()
        for boxes, is_aligned in ((images, aligned), (flat, True))
    )
    return Cliff(hard, ordinary, [images, images], most=1.5)


ROWS = [
    Row(f"box_iou_rotated {FACES}", iou, [Target(TORCHVISION, 15)]).with_headline(
        "box_iou_rotated of 1,000 by 1,000 boxes"
    ),
    Row(f"nms_rotated {FACES}", nms, [Target(MMCV, 50)]),
    scaling_row("nms_rotated scaling boxes", nms_at_scale),
    scaling_row(
        "nms_rotated scaling thin diagonal boxes", thin_at_scale, [Target(BOXWOOD, 15, TENFOLD, at_most="time")]
    ),
    Row(f"nms_rotated probiou not greedy {FACES}", oriented_yolo, [Target(ULTRALYTICS, 100)]),
    scaling_row("nms_rotated probiou not greedy scaling boxes", partial(nms_at_scale, **AS_YOLO)),
    *(
        Row(
            f"roi_align_rotated {direction} box_head",
            partial(roi_align, direction),
            [Target(MMCV, 10), *layout_targets(direction)],
        )
        for direction in PASSES
    ),
    scaling_row("roi_align_rotated forward scaling RoIs", roi_align_at_scale),
]
SWEEP = {"box_iou_rotated": random_overlaps}
PEER_PACKAGES = ["mmcv"]
CLIFFS = {
    "nms_rotated, not greedy, of identical boxes": partial(scene_cliff, lambda boxes, _: boxes[[0] * len(boxes)]),
    "nms_rotated, not greedy, of 35% huge boxes": partial(scene_cliff, partial(partly_huge, 0.35)),
    "roi_align_rotated backward of a large output": large_output("roi_align_rotated", 30),
    **{
        f"box_iou_rotated {direction}, images of {count}{', aligned' * aligned}": partial(
            small_images, direction, count, aligned
        )
        for direction in PASSES
        for count, aligned in ((1, False), (1, True), (4, False))
    },
}
