"""Deformable attention in the encoder of Deformable DETR, with fewer pixels and heads."""

from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ...plain_kernels.ops import attention_levels
from ..job import TRAINING_BATCHES, Job, Rivals
from ..plain import Plain

LEVELS = [(14, 20), (7, 10), (4, 5), (2, 3)]
HEADS = 2


def encoder(images: int) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], list[Tensor], list[int]]:
    """Our arguments, and the tensors and sizes that the plain kernels start with."""
    values, shapes, *points = zip(*(workloads.attention("encoder", LEVELS) for _ in range(images)), strict=True)
    value, locations, weights = (torch.cat(each)[:, :, :HEADS].contiguous() for each in (values, *points))
    # The offsets shrink with the maps, or most samples would miss them.
    centres = locations.mean((0, 2, 3, 4), keepdim=True)
    locations = centres + (locations - centres) * LEVELS[0][0] / workloads.ATTENTION_LEVELS[0][0]
    sizes = [*value.shape, weights.shape[1], *weights.shape[3:]]
    return (value, shapes[0], locations, weights), [value, attention_levels(shapes[0]), locations, weights], sizes


def forward(images: int) -> Rivals:
    arguments, tensors, sizes = encoder(images)

    def plain(device: Plain) -> DeviceTensor:
        output = device.empty(*tensors[0].flatten(2).shape)
        device.launch("plain_attention", output.twin.numel(), [*tensors, output], sizes)
        return output

    return Rivals(partial(ops.ms_deform_attn, *arguments), plain)


def backward(images: int) -> Rivals:
    (value, shapes, locations, weights), tensors, sizes = encoder(images)
    inputs = [each.requires_grad_() for each in (value, locations, weights)]
    output = ops.ms_deform_attn(value, shapes, locations, weights)
    grad = torch.randn_like(output)

    def plain(device: Plain) -> list[DeviceTensor]:
        gradients = [device.zeros(*value.shape), device.empty(*locations.shape), device.empty(*weights.shape)]
        device.launch("plain_attention_backward", grad.numel(), [*tensors, grad, *gradients], sizes)
        return gradients

    return Rivals(partial(torch.autograd.grad, output, inputs, grad), plain)


JOBS = [
    Job(
        f"ms_deform_attn encoder {build.__name__}",
        build,
        TRAINING_BATCHES,
        share_of_instructions=0.5,
        most_registers=64,
    )
    for build in (forward, backward)
]
