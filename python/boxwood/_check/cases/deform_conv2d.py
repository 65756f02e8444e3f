from functools import partial

from torch import Tensor

from boxwood import ops
from boxwood._check.case import Case, Draw
from boxwood._decompositions.deform_conv2d import deform_conv2d


def _ours(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    return ops.deform_conv2d(input, offset, weight, bias, stride=(2, 1), padding=1, mask=mask)


def cases(draw: Draw) -> list[Case]:
    input, offset, mask = draw.normal(2, 20, 13, 11), 2 * draw.normal(2, 36, 7, 11), draw.uniform(2, 18, 7, 11)
    weight, bias = draw.normal(18, 10, 3, 3) / 8, draw.normal(18)
    reference = partial(deform_conv2d, stride=[2, 1], padding=[1] * 4, dilation=[1, 1])
    return [Case("deform_conv2d", _ours, reference, [input, offset, weight, bias, mask], [])]
