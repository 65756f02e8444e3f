"""Layers with deformable attention in each form that `patch_transformers` knows.

Stored pickles name what is here, so nothing in this file may be renamed.
"""

import torch
from torch import nn

from tests.references.ms_deform_attn import ms_deform_attn


def equal_points(value, value_spatial_shapes, sampling_locations, attention_weights):
    return ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights)


def listed_points(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list, method):
    return ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list)


class Sampler(nn.Module):
    def forward(
        self,
        value,
        value_spatial_shapes,
        value_spatial_shapes_list,
        level_start_index,
        sampling_locations,
        attention_weights,
        im2col_step,
    ):
        return equal_points(value, value_spatial_shapes_list, sampling_locations, attention_weights)


class Caller(nn.Module):
    def forward(self, *arguments):
        return equal_points(*arguments)


class EveryForm(nn.Module):
    def __init__(self):
        super().__init__()
        self.sampler, self.caller, self.equal, self.listed = Sampler(), Caller(), equal_points, listed_points

    def forward(self, value, shapes, locations, weights):
        flat, points = (locations.flatten(3, 4), weights.flatten(3, 4)), [weights.shape[4]] * len(shapes)
        results = [
            self.sampler(value, shapes, shapes.tolist(), None, locations, weights, 64),
            self.caller(value, shapes, locations, weights),
            self.equal(value, shapes, locations, weights),
            self.listed(value, shapes, *flat, points, "default"),
        ]
        return torch.stack(results)
