"""An example of every module, with inputs whose sizes grow with a step."""

import pytest
import torch

from boxwood import ops
from tests.contract.cases.roi_align_rotated import rotated


def boxes(count, side):
    corners = side * torch.rand(count, 2)
    return torch.cat([corners, corners + side * torch.rand(count, 2) ** 2], 1)


def roi_inputs(step):
    return torch.randn(2, 12, 13 + step, 17 + step), [boxes(5 + step, 24), boxes(3 + 3 * step, 24)]


def rotated_inputs(step):
    features, upright = roi_inputs(step)
    return features, [rotated(table, 30) for table in upright]


def pyramid_inputs(step):
    maps = {name: torch.randn(2, 3, 64 // stride, 80 // stride) for name, stride in (("a", 4), ("b", 8), ("c", 16))}
    return maps, [boxes(5 + step, 60), boxes(7 + 3 * step, 60)], [(64, 80), (60, 70)]


def convolution_inputs(step):
    size = 7 + step, 11 + step
    return torch.randn(2, 4, *size), torch.randn(2, 18, *size), torch.rand(2, 9, *size)


EXAMPLES = {
    ops.RoIAlign: (lambda: ops.RoIAlign(3, 0.5, 2, aligned=True), roi_inputs),
    ops.RoIAlignRotated: (lambda: ops.RoIAlignRotated(3, 0.5, -1), rotated_inputs),
    ops.RoIPool: (lambda: ops.RoIPool((3, 2), 0.5), roi_inputs),
    ops.PSRoIAlign: (lambda: ops.PSRoIAlign([2, 3], 0.5, -1), roi_inputs),
    ops.PSRoIPool: (lambda: ops.PSRoIPool(2, 0.5), roi_inputs),
    ops.MultiScaleRoIAlign: (lambda: ops.MultiScaleRoIAlign(["a", "b"], 3, 2, canonical_scale=32), pyramid_inputs),
    ops.DeformConv2d: (lambda: ops.DeformConv2d(4, 6, 3, padding="same", groups=2), convolution_inputs),
}

every_module = pytest.mark.parametrize(("build", "draw"), EXAMPLES.values(), ids=[kind.__name__ for kind in EXAMPLES])
