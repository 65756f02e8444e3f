"""On a large map, backward works band by band, and each band visits only its own samples."""

from functools import partial

import pytest
import torch

from boxwood import ops
from tests.support.settings import on_threads


@pytest.mark.parametrize("degrees", [0, 1e-5, 30, 89.99, 90, 180, -135])
@pytest.mark.parametrize(("channels", "size", "ratio"), [(1, 64, 0), (3, 7, 0), (2, 100, 1), (33, 5, 9)])
def test_rotated_backward_is_the_transpose_of_forward(degrees, channels, size, ratio):
    input = torch.randn(1, channels, 150, 1500 if channels < 9 else 700, dtype=torch.float64, requires_grad=True)
    boxes = torch.tensor([[0, 300, 70, 260, 170, degrees], [0, 20, 149, 90, 33, degrees], [0, 600, 3, 9, 400, degrees]])
    output = ops.roi_align_rotated(input, boxes, size, sampling_ratio=ratio)
    upstream = torch.randn_like(output)
    (gradient,) = torch.autograd.grad(output, input, upstream)
    torch.testing.assert_close((gradient * input).sum(), (upstream * output).sum(), rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("operator", [ops.roi_align, ops.roi_pool, ops.roi_align_rotated])
@pytest.mark.parametrize("channels", [32, 96, 100, 1_056])
@pytest.mark.parametrize("bins", [(7, 7), (1, 5), (20, 1)])
def test_channels_last_gives_the_same_gradient_on_any_number_of_threads(operator, channels, bins):
    """Its blocks are as wide as the threads allow, and are read and summed in place if they are whole groups."""
    input, corners = torch.randn(2, channels, 23, 30), 30 * torch.rand(150, 2) - 5
    boxes = torch.column_stack([torch.arange(150) % 2, corners, corners + 20 * torch.rand(150, 2)])
    if operator is ops.roi_align_rotated:
        boxes = torch.column_stack([boxes.abs(), 360 * torch.rand(150)])
    upstream = torch.randn(150, channels, *bins)

    def gradient(layout):
        leaf = input.clone(memory_format=layout).requires_grad_()
        return torch.autograd.grad(operator(leaf, boxes, bins), leaf, upstream.clone(memory_format=layout))[0]

    first, *others = (on_threads(threads, partial(gradient, torch.channels_last)) for threads in (1, 2, 16))
    torch.testing.assert_close(first, gradient(torch.contiguous_format))
    assert all(torch.equal(first, other) for other in others)
