"""The RoI operators whose boxes are upright.

Training has 512 RoIs on an image of 800 x 1,216. The sampled operators get a quarter of both here. The others work on
whole planes at a stride of 16, so they keep both and have fewer channels.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ..job import TRAINING_BATCHES, Job, Rivals
from ..plain import Plain

BINS, RATIO = 7, 2
STRIDES = (4, 8, 16, 32)
MOST_REGISTERS = 64


def proposals(images: int, count: int, height: int, width: int, largest: float) -> Tensor:
    """So many RoIs for each image. A quarter lie close around a few objects, and the rest loosely around many."""

    def around(objects: int, boxes: int, jitter: float) -> Tensor:
        centres = workloads.scattered_boxes(objects, width, height, 24, largest)[torch.arange(boxes) % objects]
        moved = centres + jitter * torch.randn(boxes, 4) * (centres[:, 2:] - centres[:, :2]).repeat(1, 2)
        corners = moved.view(-1, 2, 2).sort(1).values.clamp(min=0)
        return torch.minimum(corners, torch.tensor([width, height])).flatten(1)

    boxes = [
        torch.cat([around(count // 32, count // 4, 0.08), around(count // 4, count * 3 // 4, 0.2)])
        for _ in range(images)
    ]
    return torch.column_stack([torch.arange(images).repeat_interleave(count), torch.cat(boxes)])


def launch(
    device: Plain, kernel: str, tensors: list[Tensor | DeviceTensor], rois: int, scale: float, aligned: bool = True
) -> None:
    """`tensors` are in the order that roi.cu describes."""
    features, pooled = (each if isinstance(each, Tensor) else each.twin for each in (tensors[0], tensors[2]))
    integers = [rois, *features.shape[1:], *pooled.shape[1:3], RATIO, aligned]
    if rois:
        device.launch(kernel, rois * pooled[0].numel(), tensors, integers, [scale])


def one_map(name: str, features: Tensor, rois: Tensor, scale: float, is_backward: bool) -> Rivals:
    settings = {"roi_align": (scale, RATIO, True), "ps_roi_align": (scale, RATIO)}.get(name, (scale,))
    shape = len(rois), features.shape[1] // (BINS**2 if name.startswith("ps_") else 1), BINS, BINS
    has_argmax = name == "roi_pool"
    forward = getattr(torch.ops.boxwood, "roi_pool_with_argmax" if has_argmax else name)
    forward = partial(forward, features, rois, (BINS, BINS), *settings)

    def plain_forward(device: Plain) -> list[DeviceTensor]:
        results = [device.empty(*shape), *([device.empty(*shape, dtype=torch.int32)] if has_argmax else [])]
        launch(device, f"plain_{name}", [features, rois, *results], len(rois), scale)
        return results

    if not is_backward:
        return Rivals(forward, plain_forward)
    grad, argmax = torch.randn(shape), forward()[1:] if has_argmax else []

    def plain_backward(device: Plain) -> DeviceTensor:
        result = device.zeros(*features.shape)
        launch(device, f"plain_{name}_backward", [result, rois, grad, *argmax], len(rois), scale)
        return result

    backward = getattr(torch.ops.boxwood, f"{name}_backward")
    return Rivals(partial(backward, grad, rois, *argmax, features.shape, False, *settings), plain_backward)


def finest_level(images: int, is_backward: bool) -> Rivals:
    return one_map(
        "roi_align", torch.randn(images, 32, 100, 152), proposals(images, 128, 400, 608, 112), 1 / 4, is_backward
    )


def stride_16(name: str, channels: int, images: int, is_backward: bool) -> Rivals:
    return one_map(
        name, torch.randn(images, channels, 50, 76), proposals(images, 512, 800, 1_216, 500), 1 / 16, is_backward
    )


def pyramid(images: int, is_backward: bool, is_shuffled: bool = False) -> Rivals:
    maps = [torch.randn(images, 32, -(-400 // stride), 608 // stride) for stride in STRIDES]
    rois, scales = proposals(images, 128, 400, 608, 500), [1 / stride for stride in STRIDES]
    rois[::128, 1:] = torch.tensor([8, 8, 600, 392])  # So small an image would else leave the coarsest level unused.
    if is_shuffled:
        rois = rois[torch.randperm(len(rois))]
    grad, settings = torch.randn(len(rois), 32, BINS, BINS), (scales, RATIO, True, 224.0, 4)
    # The plain side is spared the work of choosing levels, and of copying each level's rows.
    levels = (4 + torch.log2((rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt() / 224) + 1e-6).floor().clamp(2, 5) - 2
    chosen = [(levels == level).nonzero()[:, 0].int() for level in range(len(maps))]

    def plain_forward(device: Plain) -> DeviceTensor:
        result = device.empty(*grad.shape)
        for features, own, scale in zip(maps, chosen, scales, strict=True):
            launch(device, "plain_level_align", [features, rois, result, own], len(own), scale)
        return result

    def plain_backward(device: Plain) -> list[DeviceTensor]:
        results = [device.zeros(*features.shape) for features in maps]
        for result, own, scale in zip(results, chosen, scales, strict=True):
            launch(device, "plain_level_align_backward", [result, rois, grad, own], len(own), scale)
        return results

    if not is_backward:
        return Rivals(
            partial(torch.ops.boxwood.multi_scale_roi_align, maps, rois, (BINS, BINS), *settings), plain_forward
        )
    sizes = [size for features in maps for size in features.shape]
    backward = torch.ops.boxwood.multi_scale_roi_align_backward
    return Rivals(partial(backward, grad, rois, sizes, [False] * len(maps), *settings), plain_backward)


def crops(_images: int) -> Rivals:
    image, boxes, _ = map(torch.from_numpy, workloads.frame(8))
    side, mean, std = 224, 114.0, 58.0

    def plain(device: Plain) -> DeviceTensor:
        result, rois = device.empty(len(boxes), 3, side, side), torch.column_stack([torch.zeros(len(boxes)), boxes])
        integers = [len(boxes), 3, *image.shape[:2], 3, side, 0, True]
        device.launch("plain_crop_boxes", result.twin.numel(), [image, rois, result], integers, [1, mean, 1 / std])
        return result

    return Rivals(partial(ops.crop_boxes, image, boxes, side, mean=mean, std=std), plain)


def both_ways(name: str, build: Callable[..., Rivals], share_of_instructions: float = 1) -> list[Job]:
    return [
        Job(
            f"{name} {way}",
            partial(build, is_backward=way == "backward"),
            TRAINING_BATCHES,
            share_of_instructions,
            MOST_REGISTERS,
        )
        for way in ("forward", "backward")
    ]


JOBS = [
    *both_ways("roi_align box head", finest_level, 0.5),
    *both_ways("multi_scale_roi_align", pyramid, 0.5),
    Job(
        "multi_scale_roi_align shuffled backward",
        partial(pyramid, is_backward=True, is_shuffled=True),
        TRAINING_BATCHES,
        0.5,
        MOST_REGISTERS,
    ),
    *both_ways("roi_pool vgg", partial(stride_16, "roi_pool", 16)),
    *both_ways("ps_roi_align rfcn", partial(stride_16, "ps_roi_align", 8 * BINS**2)),
    *both_ways("ps_roi_pool rfcn", partial(stride_16, "ps_roi_pool", 8 * BINS**2)),
    Job("crop_boxes upright", crops, most_registers=MOST_REGISTERS),
]
