"""On a large map, backward works band by band, and each band visits only its own samples."""

import pytest
import torch

from boxwood import ops


@pytest.mark.parametrize("degrees", [0, 1e-5, 30, 89.99, 90, 180, -135])
@pytest.mark.parametrize(("channels", "size", "ratio"), [(1, 64, 0), (3, 7, 0), (2, 100, 1), (33, 5, 9)])
def test_rotated_backward_is_the_transpose_of_forward(degrees, channels, size, ratio):
    input = torch.randn(1, channels, 150, 1500 if channels < 9 else 700, dtype=torch.float64, requires_grad=True)
    boxes = torch.tensor([[0, 300, 70, 260, 170, degrees], [0, 20, 149, 90, 33, degrees], [0, 600, 3, 9, 400, degrees]])
    output = ops.roi_align_rotated(input, boxes, size, sampling_ratio=ratio)
    upstream = torch.randn_like(output)
    (gradient,) = torch.autograd.grad(output, input, upstream)
    torch.testing.assert_close((gradient * input).sum(), (upstream * output).sum(), rtol=1e-11, atol=1e-9)
