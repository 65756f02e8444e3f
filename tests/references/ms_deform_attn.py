"""Deformable attention from its definition: each pixel's share of a sample falls off linearly with distance."""

import torch


def ms_deform_attn(value, spatial_shapes, sampling_locations, attention_weights, points_per_level=None):
    shapes = [(int(height), int(width)) for height, width in spatial_shapes]
    if points_per_level is None:
        points_per_level = [attention_weights.shape[4]] * len(shapes)
        sampling_locations, attention_weights = sampling_locations.flatten(3, 4), attention_weights.flatten(3, 4)
    levels = zip(
        shapes,
        value.split([height * width for height, width in shapes], 1),
        sampling_locations.split(points_per_level, 3),
        attention_weights.split(points_per_level, 3),
        strict=True,
    )
    total = 0
    for (height, width), pixels, locations, weights in levels:
        across, down = shares(locations[..., 0], width), shares(locations[..., 1], height)
        of_pixels = torch.einsum("bqhpy,bqhpx->bqhyx", down * weights[..., None], across).flatten(3)
        total = total + torch.einsum("bqhs,bshd->bqhd", of_pixels, pixels)
    return total.flatten(2)


def shares(locations, size):
    """At a whole position, the slope is the one to the right."""
    distance = (locations * size - 0.5)[..., None] - torch.arange(size)
    return torch.where((distance >= -1) & (distance < 1), torch.where(distance < 0, 1 + distance, 1 - distance), 0)
