"""ms_deform_attn beside the `grid_sample` form, forward and together with backward."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import boxwood.ops

from .. import grid_sample_attention, variants, workloads
from ..row import (
    BOXWOOD,
    GRID_SAMPLE,
    IN_PROPORTION,
    Call,
    Cliff,
    Contest,
    Contestant,
    Pair,
    Row,
    Target,
    bound,
    scaling_row,
)
from ..shapes import SWEPT_PASSES, in_each_pass, random_size

BFLOAT16 = "boxwood bfloat16"


def both_passes(function: Callable[..., Tensor], value: Tensor, shapes: Tensor, *others: Tensor) -> Callable[[], Call]:
    def prepare() -> Call:
        leaves = [tensor.detach().requires_grad_() for tensor in (value, *others)]
        shape = len(value), others[0].shape[1], value.shape[2] * value.shape[3]
        gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(value)
        return lambda: torch.autograd.grad(function(leaves[0], shapes, *leaves[1:]), leaves, gradient)

    return prepare


PASSES = {"forward": bound, "both passes": both_passes}


def draw(workload: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _, shapes, locations, _ = operands = workloads.attention(workload)
    # Away from whole positions, where rounding would pick the side of a pixel whose slope is the gradient.
    sizes = shapes.flip(1)[:, None]
    positions = locations * sizes - 0.5
    locations.copy_((positions.floor() + (positions % 1).clamp(0.001, 0.999) + 0.5) / sizes)
    return operands


def contest(workload: str, passes: str) -> Contest:
    value, shapes, locations, weights = operands = draw(workload)
    ours, prepare = boxwood.ops.ms_deform_attn, PASSES[passes]
    contestants = [
        Contestant(BOXWOOD, "ours", prepare(ours, *operands)),
        Contestant(BFLOAT16, "ours", prepare(ours, value.bfloat16(), shapes, locations, weights)),
        Contestant(GRID_SAMPLE, "peer", prepare(grid_sample_attention.ms_deform_attn, *operands)),
    ]
    return Contest(operands, contestants)


def row(workload: str, passes: str, factor: float) -> Row:
    return Row(f"ms_deform_attn {passes} {workload}", partial(contest, workload, passes), [Target(GRID_SAMPLE, factor)])


def scaling(passes: str) -> Row:
    def at_scale(multiple: int) -> tuple[tuple[Tensor, ...], Callable[[], Call]]:
        operands = workloads.attention("encoder", [(50 >> level, multiple * (80 >> level)) for level in range(4)])
        return operands, PASSES[passes](boxwood.ops.ms_deform_attn, *operands)

    targets = [IN_PROPORTION["memory"]] if passes == "both passes" else []
    return scaling_row(f"ms_deform_attn {passes} scaling pixels", at_scale, targets)


def random_attention(direction: str) -> Pair:
    shapes = torch.tensor([(random_size(60), random_size(60)) for _ in range(random_size(4))])
    images, heads = random_size(4), random_size(8)
    weights = torch.rand(images, random_size(1_000), heads, len(shapes), random_size(8))
    value = torch.randn(images, int(shapes.prod(1).sum()), heads, random_size(64))
    value, *others = (variants.leaf(tensor, direction) for tensor in (value, torch.rand(*weights.shape, 2), weights))
    prepare = SWEPT_PASSES[direction]
    ours, theirs = (
        prepare(ops.ms_deform_attn, value, shapes, *others)() for ops in (boxwood.ops, grid_sample_attention)
    )
    return ours, theirs


def few_queries(channels: int, multiple: int) -> Cliff:
    """Ten queries on a vast map, beside the same on a small one."""
    others = torch.rand(1, 10, 8, 1, 4, 2), torch.rand(1, 10, 8, 1, 4)
    vast, small = (torch.randn(1, rows * 1000, 8, channels) for rows in (100 * multiple, 1))
    hard, ordinary = (
        partial(boxwood.ops.ms_deform_attn, value, torch.tensor([[value.shape[1] // 1000, 1000]]), *others)
        for value in (vast, small)
    )
    return Cliff(hard, ordinary, others, most=2)


ROWS = [
    row("encoder", "forward", 50).with_headline("ms_deform_attn in an encoder"),
    row("decoder", "forward", 8),
    row("encoder", "both passes", 20).with_headline("ms_deform_attn in an encoder, both passes"),
    row("decoder", "both passes", 12),
    *(scaling(passes) for passes in PASSES),
]
SWEEP = in_each_pass("ms_deform_attn", random_attention)
CLIFFS = {f"ms_deform_attn, ten queries, D = {channels}": partial(few_queries, channels) for channels in (1, 12)}
