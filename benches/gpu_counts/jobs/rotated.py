"""RoIAlign and crops of rotated boxes."""

from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from tests.cuda.host import DeviceTensor

from ... import workloads
from ..job import TRAINING_BATCHES, Job, Rivals
from ..plain import Plain

# A sixteenth of the finest level of an 800 x 1,216 image, with a sixteenth of its 512 RoIs.
CHANNELS, HEIGHT, WIDTH, STRIDE, ROIS, OBJECTS = 32, 50, 76, 4, 32, 8
BINS, RATIO = 7, 2


def box_head(images: int) -> tuple[Tensor, Tensor, list[int]]:
    """Features, RoIs that cluster on objects, and the sizes that the plain kernels take."""
    corners = workloads.scattered_boxes(images * OBJECTS, WIDTH * STRIDE, HEIGHT * STRIDE, 16, 112)
    near, far = corners.repeat_interleave(ROIS // OBJECTS, 0).chunk(2, 1)
    degrees = (360 * torch.rand(len(corners)) - 180).repeat_interleave(ROIS // OBJECTS)
    centres, sides = (each + 0.1 * (far - near) * torch.randn_like(each) for each in ((near + far) / 2, far - near))
    rois = torch.column_stack([torch.arange(len(near)) // ROIS, centres, sides, degrees + 5 * torch.randn(len(near))])
    return torch.randn(images, CHANNELS, HEIGHT, WIDTH), rois, [len(rois), CHANNELS, HEIGHT, WIDTH, BINS, BINS, RATIO]


def forward(images: int) -> Rivals:
    features, rois, sizes = box_head(images)

    def plain(device: Plain) -> DeviceTensor:
        output = device.empty(len(rois), CHANNELS, BINS, BINS)
        device.launch("plain_rotated_forward", output.twin.numel(), [rois, features, output], sizes, [1 / STRIDE])
        return output

    return Rivals(partial(ops.roi_align_rotated, features, rois, BINS, 1 / STRIDE, RATIO), plain)


def backward(images: int) -> Rivals:
    features, rois, sizes = box_head(images)
    output = ops.roi_align_rotated(features.requires_grad_(), rois, BINS, 1 / STRIDE, RATIO)
    grad = torch.randn_like(output)

    def plain(device: Plain) -> DeviceTensor:
        gradient = device.zeros(*features.shape)
        device.launch("plain_rotated_backward", grad.numel(), [rois, grad, gradient], sizes, [1 / STRIDE])
        return gradient

    return Rivals(partial(torch.autograd.grad, output, features, grad), plain)


def text_lines(_images: int) -> Rivals:
    image, _, lines = map(torch.from_numpy, workloads.frame(12))
    size, mean, std = (32, 208), 127.5, 64.0

    def plain(device: Plain) -> DeviceTensor:
        crops, rois = device.empty(len(lines), 3, *size), torch.column_stack([torch.zeros(len(lines)), lines])
        sizes = [len(lines), 3, *image.shape[:2], *size, 0]
        device.launch("plain_rotated_crop", crops.twin.numel(), [rois, image, crops], sizes, [1, mean, 1 / std])
        return crops

    return Rivals(partial(ops.crop_boxes, image, lines, size, mean=mean, std=std, rotated=True), plain)


JOBS = [
    Job("roi_align_rotated box_head forward", forward, TRAINING_BATCHES, most_registers=64),
    Job("roi_align_rotated box_head backward", backward, TRAINING_BATCHES, most_registers=64),
    Job("crop_boxes rotated text lines", text_lines, most_registers=64),
]
