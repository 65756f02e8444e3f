"""The libraries of which only the deformable attention is replaced."""

import functools
import pickle
import sys
from unittest import mock

import torch
from rfdetr.models.ops.modules import MSDeformAttn
from transformers.models.d_fine import modeling_d_fine
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention
from transformers.models.mask2former import modeling_mask2former

from tests.integrations.programs import attention_inputs, changing_afterwards, exported, with_gradients


def in_every_way(attend, points=(2, 3)):
    value, shapes, locations, weights = attention_inputs(points)

    def run(value, locations=locations, weights=weights):
        return attend(value, shapes, locations, weights)

    results = [with_gradients(run, value, locations, weights), exported(run, value, locations, weights)]
    results += [torch.autograd.functional.jacobian(run, value, vectorize=True), torch.func.vmap(run)(value[None])]
    results.append(changing_afterwards(run, value, locations, weights, changed=[1]))
    batch = [torch.cat([each, each]) for each in (value, locations, weights)]
    results.append(changing_afterwards(run, *batch, changed=[0, 1, 2]))
    with mock.patch.object(
        torch, "grid_sampler", lambda maps, grid, *_, f=torch.grid_sampler: f(maps, grid, 1, 1, True)
    ):
        results.append(run(value))
    with torch.autocast("cpu"):
        results.append(run(value.bfloat16(), locations, weights.bfloat16()))
    nearest = functools.partial(torch.nn.functional.grid_sample, mode="nearest", align_corners=False)
    with mock.patch.object(torch.nn.functional, "grid_sample", lambda maps, grid, **_: nearest(maps, grid)):
        return results, run(value)


def program_transformers_layer():
    layer = MultiScaleDeformableAttention()
    results = in_every_way(lambda value, shapes, *rest: layer(value, None, shapes, None, *rest, 64))
    return results, pickle.dumps(layer)


def program_transformers_functions():
    listed = functools.partial(modeling_d_fine.multi_scale_deformable_attention_v2, num_points_list=[2, 4])
    return [
        in_every_way(modeling_mask2former.multi_scale_deformable_attention),
        in_every_way(listed, points=(6,)),
        listed(*attention_inputs((6,)), method="discrete"),
    ]


def program_samples_at_pixel_centres():
    """Where a new model's are. There rounding picks the side whose slope is the gradient."""
    locations = (((torch.arange(5) + 0.5) / 5)[:, None] + torch.arange(-4, 5) / 5).view(1, 5, 1, 1, 9, 1)
    value, weights = torch.randn(1, 25, 1, 2), torch.rand(1, 5, 1, 1, 9)
    attend = modeling_mask2former.multi_scale_deformable_attention
    return with_gradients(lambda places: attend(value, [(5, 5)], places, weights), locations.expand(1, 5, 1, 1, 9, 2))


def program_rfdetr():
    layer, references, value = MSDeformAttn(8, 2, 2, 3), torch.rand(1, 3, 2, 4), torch.randn(1, 16, 8)
    torch.nn.init.normal_(layer.attention_weights.weight)
    levels = torch.tensor([(3, 4), (2, 2)]), torch.tensor([0, 12])

    def run(query):
        return layer(query, references, value, *levels, input_spatial_shapes_hw=[(3, 4), (2, 2)])

    results = [with_gradients(run, torch.randn(1, 3, 8))]
    layer.export()
    results += [run(torch.randn(1, 3, 8)), exported(run, torch.randn(1, 3, 8))]
    layer.grid_sample = lambda maps, grid, **_: torch.nn.functional.grid_sample(maps, grid, align_corners=True)
    return results, run(torch.randn(1, 3, 8))


def program_mmcv_with_an_extension_of_its_own():
    sys.modules["mmcv._ext"] = mock.Mock()
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return in_every_way(multi_scale_deformable_attn_pytorch)
