import torch

from boxwood import ops
from boxwood._check.case import Case, Draw
from boxwood._decompositions.ms_deform_attn import ms_deform_attn


def cases(draw: Draw) -> list[Case]:
    return [
        Case(
            "ms_deform_attn",
            lambda value, at, weights, shapes: ops.ms_deform_attn(value, shapes, at, weights),
            lambda value, at, weights, shapes: ms_deform_attn(value, shapes, at, weights, None),
            [draw.normal(2, 178, 3, 20), 1.2 * draw.uniform(2, 45, 3, 2, 3, 2) - 0.1, draw.uniform(2, 45, 3, 2, 3)],
            [torch.tensor([[11, 13], [5, 7]])],
        )
    ]
