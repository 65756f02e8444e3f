"""From frames to a detector's input."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxwood import _arguments, _shapes
from boxwood._decompositions.letterbox import letterbox as decomposition
from boxwood._errors import refusal
from boxwood._torch import fx, pairs, pixels, tensors
from boxwood._torch.operator import FixedShape


def _fake(
    images: list[Tensor], size: Sequence[int], fill: Sequence[float], mean: Sequence[float], std: Sequence[float]
) -> Tensor:
    shape = _shapes.letterbox([each.shape for each in images], size)
    for each in images:
        pixels.expect(each)
    return images[0].new_empty(*shape, dtype=torch.float32)


# Each of the images, or batches of them, has its channels last.
_letterbox = FixedShape(name="letterbox", fake=_fake, decomposition=decomposition).register()


def letterbox(
    images: Tensor | list[Tensor],
    size: pairs.Pair,
    fill: pixels.Numbers = 114,
    mean: pixels.Numbers = 0.0,
    std: pixels.Numbers = 255.0,
    channels_first: bool | None = None,
) -> Tensor:
    """Scales frames to fit a detector's input, centres them and normalises them, in one pass. It has no gradient.

    A frame is scaled by the smaller of the two ratios, and sampled bilinearly as by `cv2.resize`. An odd pixel of the
    border goes below or to the right.

    Args:
        images: `[H, W, C]`, a grey `[H, W]`, a batch `[N, H, W, C]`, or a list of those in any sizes. They are uint8,
            uint16, int16 or floats.
        size: The height and width of the input, or one number for both.
        fill: The border's value, in the image's own units: a number, or one for each channel.
        mean: What is subtracted from the frame and the border, likewise.
        std: What that is divided by, likewise.
        channels_first: Whether images are `[C, H, W]` instead. If this is not given, one that looks so is refused.

    Returns:
        Contiguous float32 `[N, C, *size]`.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(images):
            return fx.record(letterbox, locals())
        if pixels.are_unreadable(mean, std):
            return pixels.normalised(letterbox(images, size, fill, 0.0, 1.0, channels_first), mean, std)
        frames = _checked(images, channels_first)
    elif isinstance(images, Tensor):
        frames = [pixels.with_channels_last(images, channels_first)]
    else:
        frames = [pixels.with_channels_last(each, channels_first) for each in images]
    means, stds = pixels.numbers("mean", mean), pixels.numbers("std", std)
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a block that is guarded by this alone)
        if not all(each.is_floating_point() for each in frames):
            _arguments.expect_pixel_units(means, stds)
    return _letterbox(frames, pairs.read("size", size), pixels.numbers("fill", fill), means, stds)


def _checked(images: Tensor | list[Tensor], channels_first: bool | None) -> list[Tensor]:
    frames = []
    for each in images if isinstance(images, (list, tuple)) else [images]:
        tensors.expect_real("images", each)
        is_planar = _arguments.channels_first(each, channels_first)
        _shapes.check_images(each.shape, None, is_planar)
        frames.append(pixels.with_channels_last(each, is_planar))
    if not frames:
        raise refusal("images", "at least one", "none")
    return frames
