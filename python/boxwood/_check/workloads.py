"""Input at the sizes of real detectors, for `check --speed` and the benchmark, from torch's global generator."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

# An image in training, its RoIs, and the channels of its features.
HEIGHT, WIDTH, ROIS, CHANNELS = 800, 1_216, 512, 256
# The operators that take one map get the pyramid's third level.
STRIDE, BINS = 16, 7

# boxes, objects, image side, smallest and largest object side, IoU threshold
NMS = {
    "tiny": (100, 10, 640, 20, 300, 0.5),
    "frame": (1_000, 40, 640, 20, 300, 0.5),
    "proposals": (5_000, 1_000, 1_333, 16, 500, 0.7),
    "crowded": (30_000, 300, 1_333, 16, 400, 0.5),
    "slide": (100_000, 20_000, 20_000, 16, 80, 0.5),
}


class Layer(NamedTuple):
    """A deformable convolution with a mask and a bias."""

    batch: int
    channels: int
    filters: int
    height: int
    width: int
    kernel: int = 3
    stride: int = 1
    groups: int = 1
    offset_groups: int = 1

    @property
    def padding(self) -> int:
        return self.kernel // 2

    def draw(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Input, offset, weight, bias and mask."""
        batch, channels, filters, height, width, kernel, stride, groups, offset_groups = self
        taps, output = offset_groups * kernel**2, [math.ceil(side / stride) for side in (height, width)]
        return (
            torch.randn(batch, channels, height, width),
            2 * torch.randn(batch, 2 * taps, *output),
            torch.randn(filters, channels // groups, kernel, kernel) / (kernel * math.sqrt(channels // groups)),
            torch.randn(filters),
            torch.rand(batch, taps, *output),
        )


RES3 = Layer(2, 128, 128, 100, 152)


def scattered_boxes(count: int, width: float, height: float, smallest: float, largest: float) -> Tensor:
    """Boxes with log-uniform sides and aspect ratios from 1:2 to 2:1, clipped to the image."""
    side = smallest * (largest / smallest) ** torch.rand(count, 1)
    stretch = math.sqrt(2) ** (2 * torch.rand(count, 1) - 1)
    half = torch.cat([side * stretch, side / stretch], 1) / 2
    extent = torch.tensor([width, height])
    centre = torch.rand(count, 2) * extent
    return torch.cat([(centre - half).clamp(min=0), torch.minimum(centre + half, extent)], 1)


def turned(boxes: Tensor) -> Tensor:
    """Upright boxes as (cx, cy, w, h, degrees), each turned about its centre by a random angle."""
    near, far = boxes.chunk(2, 1)
    return torch.column_stack([(near + far) / 2, far - near, 360 * torch.rand(len(boxes)) - 180])


def nms(name: str) -> tuple[Tensor, Tensor, float]:
    """Boxes jittered around objects, their scores and the threshold."""
    count, objects, side, smallest, largest, threshold = NMS[name]
    truth = scattered_boxes(objects, side, side, smallest, largest)[torch.randint(objects, (count,))]
    size = (truth[:, 2:] - truth[:, :2]).repeat(1, 2)
    return truth + 0.1 * size * torch.randn(count, 4), torch.rand(count), threshold


def proposals(count: int, width: float, height: float, objects: int = 8) -> Tensor:
    """The RoIs that a detector trains on in one image, which crowd around its few objects."""
    truth = scattered_boxes(objects, width, height, 32, 600)[torch.randint(objects, (count,))]
    near, far = truth.chunk(2, 1)
    centre = (near + far) / 2 + 0.25 * (far - near) * torch.randn(count, 2)
    half = (far - near) / 2 * (0.3 * torch.randn(count, 2)).exp()
    extent = torch.tensor([width, height])
    centre = centre.clamp(min=0).minimum(extent)
    return torch.cat([(centre - half).clamp(min=0), (centre + half).minimum(extent)], 1)


def mask_head(count: int = 100) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Mask R-CNN's `[N, 28, 28]` probabilities, each a blob, their boxes and the image's size."""
    steps = torch.linspace(-1, 1, 28)
    blob = 0.8 - torch.hypot(steps, steps[:, None])
    bumps = torch.nn.functional.interpolate(torch.randn(count, 1, 5, 5), 28, mode="bicubic")[:, 0]
    return (10 * blob + 2 * bumps).sigmoid(), scattered_boxes(count, 1_333, 800, 24, 500), (800, 1_333)


def anchors() -> tuple[Tensor, Tensor]:
    """An image's true boxes, and as many anchors as a proposal network matches them with."""
    return scattered_boxes(20, 1_333, 800, 16, 500), scattered_boxes(242_991, 1_333, 800, 32, 512)


def feature_map(images: int, channels: int, stride: int) -> Tensor:
    return torch.randn(images, channels, HEIGHT // stride, WIDTH // stride)


def training_pyramid(images: int, rois: int) -> tuple[dict[str, Tensor], list[Tensor], list[tuple[int, int]]]:
    """The arguments of a `MultiScaleRoIAlign`, with so many RoIs in each image."""
    features = {str(level): feature_map(images, CHANNELS, 4 << level) for level in range(4)}
    return features, [proposals(rois, WIDTH, HEIGHT) for _ in range(images)], [(HEIGHT, WIDTH)] * images


def table_of_rois(images: int, rois: int) -> Tensor:
    """torchvision's `ps_roi_pool` has a wrong gradient for a box that reaches the last row or column, so none does."""
    boxes = [proposals(rois, WIDTH - 2 * STRIDE, HEIGHT - 2 * STRIDE) for _ in range(images)]
    return torch.column_stack([torch.arange(images).repeat_interleave(rois), torch.cat(boxes)])


def on_one_map(operator: str, images: int, rois: int) -> list[Any]:
    """The arguments of the RoI operator of that name."""
    channels = max(CHANNELS // BINS**2, 1) * BINS**2 if operator.startswith("ps_") else CHANNELS
    sampling_ratio = [2] if operator.endswith("align") else []
    return [feature_map(images, channels, STRIDE), table_of_rois(images, rois), BINS, 1 / STRIDE, *sampling_ratio]
