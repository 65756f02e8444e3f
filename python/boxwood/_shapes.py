"""The shapes of results for sizes that may be symbolic, and the checks of shapes that never reach an operator.

Only what such a shape depends on is checked here. The crate's declarations check the rest.
"""

from collections.abc import Sequence, Sized
from typing import Any

from boxwood._errors import refusal

_LONGEST_SIDE = 2**31 - 1
WEIGHT_AXES = "[O, C / groups, height, width]"


def expect_axes(name: str, shape: Sequence[int], axes: str) -> None:
    """`axes` names them, as in "[N, C, H, W]"."""
    if len(shape) != axes.count(",") + 1:
        raise refusal(name, f"shape {axes}", list(shape))


def expect_size(name: str, size: Sequence[int]) -> None:
    if len(size) != 2 or not (0 < size[0] <= _LONGEST_SIDE and 0 < size[1] <= _LONGEST_SIDE):
        raise refusal(name, "a height and a width from 1 to 2^31 - 1", list(size))


def check_box_list(shapes: Sequence[Sequence[int]], features: Sequence[int], name: str, numbers: int) -> None:
    """Checks one table of boxes, of `numbers` each, for each image of the features called `name`."""
    expect_axes(name, features, "[N, C, H, W]")
    if len(shapes) > features[0]:
        got = f"{len(shapes)}: no image for boxes[{features[0]}], from row {sum(s[0] for s in shapes[: features[0]])}"
        raise refusal("boxes", f"at most {features[0]} tables, one for each image", got)
    for image, shape in enumerate(shapes):
        if len(shape) != 2 or shape[1] != numbers:
            raise refusal(f"boxes[{image}]", f"shape [L, {numbers}]", list(shape))


def pooled(
    features: Sequence[int], boxes: Sequence[int], output_size: Sequence[int], name: str = "input", numbers: int = 4
) -> tuple[int, int, int, int]:
    """The result of a RoI operator on the features called `name`, whose boxes have `numbers` each."""
    expect_axes(name, features, "[N, C, H, W]")
    if len(boxes) != 2 or boxes[1] != numbers + 1:
        raise refusal("boxes", f"shape [K, {numbers + 1}], or a list of [L, {numbers}]", list(boxes))
    expect_size("output_size", output_size)
    return boxes[0], features[1], output_size[0], output_size[1]


def _expect_images(images: Sequence[int]) -> None:
    if len(images) not in (2, 3, 4):
        raise refusal("images", "shape [H, W, C] or [N, H, W, C]", list(images))


def check_images(images: Sequence[int], table: Sequence[int] | None, channels_first: bool | None) -> None:
    """Checks what is to be cropped. `table` is the shape of the boxes, unless they are a list."""
    _expect_images(images)
    first, second, third = [_without_guard(side) for side in images[-3:]] if len(images) > 2 else [0, 0, 0]
    if channels_first and third <= 4 and first > 16 and second > 16:
        raise refusal("images", "shape [C, H, W] with `channels_first=True`", f"{list(images)}, which is [H, W, C]")
    if channels_first is None and _could_be_channels(first, second, third):
        expected = "shape [H, W, C], or `channels_first=True` for [C, H, W]"
        raise refusal("images", expected, f"{list(images)}. If that is [H, W, C], pass `channels_first=False`")
    # A fifth number could be an angle, or the index of an image.
    if len(images) == 4 and table is not None and (images[0] != 1 or table[-1:] == (5,)):
        expected = f"a list with a table for each of the batch of images {list(images)}"
        raise refusal("boxes", expected, f"one table of shape {list(table)}")


def _could_be_channels(first: int, second: int, third: int) -> bool:
    """Whether the first axis is too short for the rows of an image, as in `rust_src/ops/roi/crop/mod.rs`."""
    shorter, longer = (second, third) if second < third else (third, second)
    return shorter > 4 and first > 0 and (first <= 4 or first * (2 if 2 * longer <= 3 * shorter else 4) <= shorter)


def _without_guard(side: Any) -> int:
    """Comparing a size that is being exported would limit it to one side of the comparison."""
    return (side.node.hint or 0) if type(side).__name__ == "SymInt" else side


def check_crop_table(boxes: Sequence[int], rotated: bool) -> None:
    if len(boxes) == 2 and boxes[1] == 5 and not rotated:
        expected = "shape [K, 4], of corners with no score, or else `rotated=True` for (cx, cy, w, h, degrees)"
        raise refusal("boxes", expected, list(boxes))
    if len(boxes) == 2 and boxes[1] != 4 + rotated:
        raise refusal("boxes", "shape [K, 5] with `rotated=True`" if rotated else "shape [K, 4]", list(boxes))


def crop_boxes(
    images: Sequence[int], boxes: Sequence[int], output_size: Sequence[int], mean: Sized, std: Sized
) -> tuple[int, int, int, int]:
    _expect_images(images)
    if len(boxes) != 2:
        raise refusal("boxes", "shape [K, 4] or [K, 5]", list(boxes))
    expect_size("output_size", output_size)
    check_normalisation(images[-1], len(mean), len(std))
    return boxes[0], images[-1], output_size[0], output_size[1]


def letterbox(images: Sequence[Sequence[int]], size: Sequence[int]) -> tuple[int, int, int, int]:
    if not images or any(len(each) not in (3, 4) for each in images):
        raise refusal("images", "one or more of shape [H, W, C] or [N, H, W, C]", [list(each) for each in images])
    expect_size("size", size)
    return sum(each[0] if len(each) == 4 else 1 for each in images), images[0][-1], size[0], size[1]


def check_normalisation(channels: int, means: int, stds: int) -> None:
    for name, count in (("mean", means), ("std", stds)):
        if count != 1 and count != channels:
            raise refusal(name, f"one number, or one for each of the {channels} channels of [..., H, W, C]", count)


def position_sensitive(
    features: Sequence[int], boxes: Sequence[int], output_size: Sequence[int]
) -> tuple[int, int, int, int]:
    count, channels, rows, columns = pooled(features, boxes, output_size)
    if channels % (rows * columns) != 0:
        raise refusal("input", f"channels that are a multiple of output_size, {rows} x {columns}", channels)
    return count, channels // (rows * columns), rows, columns


def resampled(masks: Sequence[int], name: str, size: Sequence[int]) -> tuple[int, int, int]:
    if len(masks) not in (3, 4):
        raise refusal("masks", "shape [N, h, w] or [N, 1, h, w]", list(masks))
    expect_size(name, size)
    return masks[0], size[0], size[1]


def _product(sizes: Sequence[int]) -> int:
    product = 1
    for size in sizes:
        product *= size
    return product


def stacked(name: str, shape: Sequence[int], axes: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The leading axes of a shape such as "[..., h, w]", and that shape with one axis in their place."""
    kept = axes.count(",")
    if len(shape) == 1 and shape[0] == 0:  # An empty list.
        return (0,), (0,) + (1,) * kept
    if len(shape) < kept:
        raise refusal(name, f"shape {axes}", list(shape))
    return tuple(shape[:-kept]), (_product(shape[:-kept]), *shape[-kept:])


def stack_of_images(masks: Sequence[int]) -> tuple[int, ...]:
    """`[..., H, W]` as the crate takes it. Only three axes are suspected of being `[H, W, N]`."""
    if len(masks) == 1 and masks[0] == 0:
        return 0, 0, 0
    count, height, width = stacked("masks", masks, "[..., H, W]")[1]
    return (count, height, width) if len(masks) == 3 else (count, 1, height, width)


def for_each_mask(name: str, boxes: Sequence[int], leading: Sequence[int]) -> tuple[int, ...]:
    """That of a table with a row for each mask, from boxes that have the masks' `leading` axes or are such a table."""
    count = _product(leading)
    if tuple(boxes) == (count, 4) or tuple(boxes) == (*leading, 4) or (count == 0 and tuple(boxes) == (0,)):
        return count, 4
    raise refusal(name, f"shape {[*leading, 4]}, with a box for each of the masks", list(boxes))


def for_each_class(weights: Sequence[int], scores: Sequence[int]) -> tuple[int, ...]:
    if len(weights) == 1:
        if weights[0] == 0 and len(scores) > 3 and _product(scores[:-3]) == 0:
            return 0, scores[-3]
        if len(scores) < 3 or weights[0] == scores[-3]:
            return tuple(weights)
    if len(weights) == 0 or tuple(weights) != tuple(scores[:-2]):
        raise refusal("weights", f"shape [K] or {list(scores[:-2])}, like the scores", list(weights))
    return _product(weights[:-1]), weights[-1]


def expect_levels(features: object) -> None:
    if not isinstance(features, (list, tuple)):
        raise refusal("features", "a list of maps", type(features).__name__)
    if not features:
        raise refusal("features", "at least one map", "none")


def same_padding(weight: list[int], dilation: list[int]) -> list[int]:
    """Top, bottom, left and right. An odd pixel goes at the end, as in `conv2d`."""
    vertical, horizontal = (weight[2] - 1) * dilation[0], (weight[3] - 1) * dilation[1]
    return [vertical // 2, vertical - vertical // 2, horizontal // 2, horizontal - horizontal // 2]


def check_convolution(stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]) -> None:
    for name, values, count, least in (
        ("stride", stride, 2, 1),
        ("dilation", dilation, 2, 1),
        ("padding", padding, 4, 0),
    ):
        if len(values) != count or not all(least <= value <= _LONGEST_SIDE for value in values):
            raise refusal(name, f"{count} numbers from {least} to 2^31 - 1", list(values))


def deform_conv2d(
    input: Sequence[int],
    offset: Sequence[int],
    weight: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[int, int, int, int]:
    """It has the size of the offsets, if those are right."""
    expect_axes("input", input, "[N, C, H, W]")
    expect_axes("weight", weight, WEIGHT_AXES)
    check_convolution(stride, padding, dilation)
    # Wrong offsets are for the native operator to describe, with the shape that it expected.
    rows, columns = offset[2:] if len(offset) == 4 else (0, 0)
    return input[0], weight[0], rows, columns


def ms_deform_attn(value: Sequence[int], locations: Sequence[int]) -> tuple[int, int, int]:
    expect_axes("value", value, "[B, S, heads, D]")
    if len(locations) not in (5, 6):
        raise refusal("sampling_locations", "shape [B, Q, heads, L, P, 2] or [B, Q, heads, points, 2]", list(locations))
    return value[0], locations[1], value[2] * value[3]


def overlaps(boxes1: Sequence[int], boxes2: Sequence[int], numbers: int, aligned: bool) -> list[int]:
    """The result of comparing boxes of so many `numbers`, whose batch axes broadcast."""
    if len(boxes1) == len(boxes2) == 2 and boxes1[1] == boxes2[1] == numbers and not aligned:
        return [boxes1[0], boxes2[0]]
    for name, shape in (("boxes1", boxes1), ("boxes2", boxes2)):
        if len(shape) < 2 or shape[-1] != numbers:
            raise refusal(name, f"shape [..., N, {numbers}]", list(shape))
    axes = max(len(boxes1), len(boxes2))
    batches = list(zip(*([1] * (axes - len(shape)) + list(shape[:-2]) for shape in (boxes1, boxes2)), strict=True))
    if any(first != second and first != 1 and second != 1 for first, second in batches):
        raise refusal("boxes2", f"batch axes that broadcast with those of boxes1, {list(boxes1)}", list(boxes2))
    if aligned and boxes1[-2] != boxes2[-2]:
        raise refusal("boxes2", f"as many boxes as boxes1, {boxes1[-2]}, to be aligned", boxes2[-2])
    batch = [second if first == 1 else first for first, second in batches]
    return [*batch, boxes1[-2]] if aligned else [*batch, boxes1[-2], boxes2[-2]]


def count_masks(name: str, masks: Sequence[int]) -> int:
    if len(masks) != 3 and not (len(masks) == 4 and masks[1] == 1):
        raise refusal(name, "shape [N, H, W] or [N, 1, H, W]", list(masks))
    return masks[0]


def multiclass_nms(scores: Sequence[int], max_output: int) -> list[tuple[int, ...]]:
    expect_axes("scores", scores, "[B, N, C]")
    if not 0 <= max_output <= _LONGEST_SIDE:
        raise refusal("max_output", "a number from 0 to 2^31 - 1", max_output)
    return [(scores[0], max_output), (scores[0], max_output), (scores[0],)]


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether features have adjacent channels. Strides of axes of size 1 are arbitrary, and have no say."""
    return shape[1] > 1 and strides[1] == 1 and (shape[2] > 1 or shape[3] > 1)
