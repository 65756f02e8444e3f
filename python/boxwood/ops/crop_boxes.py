"""From a detector's boxes to the next network's input."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _formats, _shapes
from boxwood._decompositions.crop_boxes import crop_boxes as decomposition
from boxwood._torch import fx, pairs, pixels, rois, tensors
from boxwood._torch.operator import FixedShape


def _fake(
    images: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    sampling_ratio: int,
    mean: Sequence[float],
    std: Sequence[float],
) -> Tensor:
    pixels.expect(images)
    shape = _shapes.crop_boxes(images.shape, boxes.shape, output_size, mean, std)
    return images.new_empty(*shape, dtype=images.dtype if images.is_floating_point() else torch.float32)


# Images have their channels last. With a batch, each row of `boxes` starts with the index of its image. Boxes of five
# numbers are rotated.
_crop_boxes = FixedShape(name="crop_boxes", fake=_fake, decomposition=decomposition).register()


def crop_boxes(
    images: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: pairs.Pair,
    sampling_ratio: int = -1,
    mean: pixels.Numbers = 0.0,
    std: pixels.Numbers = 1.0,
    rotated: bool = False,
    channels_first: bool | None = None,
) -> Tensor:
    """Cuts each box out of an image, resizes it and normalises it, in one pass. The result has no gradient.

    Args:
        images: `[H, W, C]`, a grey `[H, W]` or a batch `[N, H, W, C]`, of uint8, uint16, int16 or floats.
        boxes: `[K, 4]`, as (x1, y1, x2, y2). For a batch, a list with one such table for each image.
        output_size: The height and width of a crop, or one number for both.
        sampling_ratio: Samples per output pixel along each axis. The default takes as many as prevent aliasing, and 1
            is plain bilinear resizing.
        mean: What is subtracted, in the image's own units: a number, or one for each channel.
        std: What that is divided by, likewise.
        rotated: Whether boxes are `[K, 5]` instead, as (cx, cy, w, h, degrees counter-clockwise on screen).
        channels_first: Whether images are `[C, H, W]` instead. If this is not given, one that looks so is refused.

    Returns:
        Contiguous `[K, C, *output_size]`: float32 for images of integers, and otherwise in their dtype.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(images, boxes):
            return fx.record(crop_boxes, locals())
        tensors.expect_real("images", images)
        sampling_ratio, rotated, channels_first = _arguments.crop_boxes(images, sampling_ratio, rotated, channels_first)
        _check(images, boxes, rotated, channels_first)
        if pixels.are_unreadable(mean, std):
            crops = crop_boxes(images, boxes, output_size, sampling_ratio, 0.0, 1.0, rotated, channels_first)
            return pixels.normalised(crops, mean, std)
    images = pixels.with_channels_last(images, channels_first)
    numbers = 5 if rotated else 4
    if isinstance(boxes, Tensor):
        table = tensors.table(boxes, numbers)
        images = images[0] if images.ndim == 4 else images
    else:
        images = images.unsqueeze(0) if images.ndim == 3 else images
        table = rois.table(boxes, images, "images", numbers)
    if torch.jit.is_scripting() and table.shape[-1] != numbers + images.ndim - 3:
        raise ValueError("boxes: expected four numbers for each box, or five with `rotated=True`")
    size = pairs.read("output_size", output_size)
    means, stds = pixels.numbers("mean", mean), pixels.numbers("std", std)
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a block that is guarded by this alone)
        if not images.is_floating_point():
            _arguments.expect_pixel_units(means, stds)
    return _crop_boxes(images, table, size, sampling_ratio, means, stds)


def _check(images: Tensor, boxes: Tensor | list[Tensor], rotated: bool, channels_first: bool | None) -> None:
    if not isinstance(boxes, Tensor):
        rois.expect_list(boxes)
    _shapes.check_images(images.shape, boxes.shape if isinstance(boxes, Tensor) else None, channels_first)
    for table in [boxes] if isinstance(boxes, Tensor) else boxes:
        tensors.expect_boxes("boxes", table, _formats.ROTATED if rotated else "xyxy")
        _shapes.check_crop_table(table.shape, rotated)
