"""The module `DCNv3`, called as InternImage calls it."""

import itertools
import math
from importlib import import_module

import pytest
import torch

import boxwood
from tests.integrations.mmcv.calls import Draw
from tests.support.accuracy import assert_accurate

GROUPS, CHANNELS = 2, 3


@pytest.fixture
def extension():
    with boxwood.patch_mmcv():
        yield import_module("DCNv3")


def sample(image, y, x):
    """At a whole position the slope is the one to the right, and at -1 there is none."""
    total = 0 * (x + y) * image[0, 0]
    if y > -1 and x > -1:
        for row, column in itertools.product(
            *(range(math.floor(each.item()), math.floor(each.item()) + 2) for each in (y, x))
        ):
            if 0 <= row < image.shape[0] and 0 <= column < image.shape[1]:
                down, across = (
                    1 - (at - cell) if cell <= at else 1 - (cell - at) for at, cell in ((y, row), (x, column))
                )
                total = total + down * across * image[row, column]
    return total


def reference(input, offset, mask, kernel, stride, pad, dilation, scale, remove_center):
    taps = [(y, x) for x in range(kernel[1]) for y in range(kernel[0])]
    taps = [tap for tap in taps if not (remove_center and tap == (kernel[0] // 2, kernel[1] // 2))]
    input, offset, mask = (each.unflatten(3, (GROUPS, -1)) for each in (input, offset, mask))
    output = input.new_zeros(*mask.shape[:4], CHANNELS)
    for place in itertools.product(*map(range, mask.shape[:4])):
        for nth, tap in enumerate(taps):
            position = []
            for axis in 0, 1:
                middle = dilation[axis] * (kernel[axis] - 1) // 2
                shift = tap[axis] * dilation[axis] - middle + offset[place][2 * nth + 1 - axis]
                position.append(place[1 + axis] * stride[axis] - pad[axis] + middle + scale * shift)
            output[place] += mask[place][nth] * sample(input[place[0], :, :, place[3]], *position)
    return output.flatten(3)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "pad", "dilation", "scale", "remove_center", "spread"),
    [
        ((3, 4), (3, 3), (1, 1), (1, 1), (1, 1), 1.0, None, 1),
        ((5, 7), (3, 2), (2, 3), (0, 2), (1, 3), 0.7, 0, 2),
        ((4, 3), (3, 3), (2, 2), (2, 2), (2, 2), 2.0, 1, 1),
        # As in a new model, on a map whose sides no position can be divided by without rounding.
        ((1, 41), (3, 3), (1, 3), (1, 1), (1, 1), 1.0, 0, 0),
        ((23, 1), (3, 3), (3, 1), (1, 1), (1, 1), 1.0, 0, 0),
    ],
)
def test_results_and_gradients(extension, size, kernel, stride, pad, dilation, scale, remove_center, spread, device):
    sides = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(size, kernel, stride, pad, dilation, strict=True)
    ]
    draw, taps = Draw(0), GROUPS * (math.prod(kernel) - (remove_center or 0))
    tensors = draw(2, *size, GROUPS * CHANNELS), spread * draw(2, *sides, 2 * taps), draw(2, *sides, taps)
    leaves, grad = [each.double().requires_grad_() for each in tensors], draw(2, *sides, GROUPS * CHANNELS)
    output = reference(*leaves, kernel, stride, pad, dilation, scale, remove_center)
    expected = [output.detach(), *torch.autograd.grad(output, leaves, grad.double())]

    arguments = *(each.to(device) for each in tensors), *kernel, *stride, *pad, *dilation, GROUPS, CHANNELS, scale
    ending = [256] if remove_center is None else [256, remove_center]
    actual = [
        extension.dcnv3_forward(*arguments, *ending),
        *extension.dcnv3_backward(*arguments, grad.to(device), *ending),
    ]
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.float(), rtol=1e-4, atol=1e-4)


def test_half_types_are_rounded_once(extension):
    draw, settings = Draw(0), (3, 3, 1, 1, 1, 1, 1, 1, GROUPS, CHANNELS, 1.0)
    tensors = [draw(1, 2, 300, channels).bfloat16() for channels in (6, 36, 18)]
    expected = extension.dcnv3_forward(*(each.double() for each in tensors), *settings, 1)
    assert_accurate(extension.dcnv3_forward(*tensors, *settings, 1), expected)
    assert {each.dtype for each in extension.dcnv3_backward(*tensors, *settings, tensors[0], 1)} == {torch.bfloat16}


@pytest.mark.parametrize(("name", "channels"), [("input", (5, 36, 18)), ("offset", (6, 18, 18)), ("mask", (6, 36, 9))])
def test_wrong_shapes_are_refused(extension, name, channels):
    with pytest.raises(boxwood.InputError, match=name):
        extension.dcnv3_forward(
            *(torch.ones(1, 4, 4, each) for each in channels), 3, 3, *[1] * 6, GROUPS, CHANNELS, 1.0, 1
        )
