import math

import pytest
import torch

from boxwood import ops
from tests.contract.cases import deform_conv2d, ms_deform_attn
from tests.integrations.onnx.exported import Exported, assert_agrees, assert_all_agree, export_error, typical_model


def test_deformable_layers():
    layers = {
        "uneven padding": deform_conv2d.layer(2, 3, 4, (6, 7), kernel=(2, 4), padding="same", dilation=(3, 1)),
        "groups that do not line up": deform_conv2d.layer(1, 12, 4, 5, groups=2, offset_groups=3),
        "depthwise": deform_conv2d.layer(1, 5, 5, 5, groups=5),
        "no bias": deform_conv2d.layer(1, 2, 3, 5) | {"bias": None},
        "no mask": deform_conv2d.layer(1, 2, 3, 5) | {"mask": None},
        "far offsets": deform_conv2d.layer(1, 2, 3, 5),
    }
    layers["far offsets"]["offset"][0, :4, 2, 2] = torch.tensor([math.inf, -1e20, 3e9, -math.inf])
    module = ops.DeformConv2d(2, 4, 3, padding=1, bias=False).eval()

    def function(layers):
        results = {name: ops.deform_conv2d(**arguments) for name, arguments in layers.items()}
        return results | {"module": module(layers["no mask"]["input"], layers["no mask"]["offset"])}

    assert_all_agree(Exported(function, {"layers": layers}, opset_version=19), layers=layers)


def test_nan_offset_is_outside():
    arguments = deform_conv2d.typical(0)
    arguments["offset"][0, 0, 2, 2] = math.nan
    actual, expected = typical_model("deform_conv2d").both(**arguments)
    assert expected.isnan().any()
    arguments["offset"][0, 0, 2, 2] = math.inf
    assert_agrees(actual, ops.deform_conv2d(**arguments), "deform_conv2d")


def test_opset_that_is_too_old():
    error = export_error(ops.deform_conv2d, deform_conv2d.typical(0), opset_version=18)
    assert "opset_version: expected 19 or later, for deform_conv2d" in error


def attended(value, spatial_shapes, sampling_locations, attention_weights, fine, coarse):
    maps = torch.cat([fine.flatten(1, 2), coarse.flatten(1, 2)], 1)
    listed = [tuple(fine.shape[1:3]), tuple(coarse.shape[1:3])]
    flat = sampling_locations.flatten(3, 4), attention_weights.flatten(3, 4)
    return {
        "equal points": ops.ms_deform_attn(value, spatial_shapes, sampling_locations, attention_weights),
        "unequal points": ops.ms_deform_attn(value, spatial_shapes.int(), *flat, [1, 5]),
        "a level without points": ops.ms_deform_attn(value, spatial_shapes, *flat, [0, 6]),
        "list of shapes": ops.ms_deform_attn(maps, listed, *flat, [4, 2]),
    }


def attention_inputs(batch=2, queries=7, heads=3, channels=8, shapes=((5, 6), (3, 2))):
    arguments = ms_deform_attn.layer(batch, queries, heads, channels, shapes)
    del arguments["points_per_level"]
    fine, coarse = (torch.randn(batch, *shape, heads, channels) for shape in shapes)
    return arguments | {"fine": fine, "coarse": coarse}


@pytest.fixture(scope="module")
def attention_model():
    return Exported(attended, attention_inputs(), attention_inputs(3, 9, 4, 5, [(7, 4), (2, 3)]), optimize=False)


@pytest.mark.parametrize(
    "sizes",
    [(3, 11, 2, 5, [(4, 9), (6, 3)]), (1, 1, 1, 1, [(1, 1), (1, 7)]), (0,), (2, 0), (2, 7, 0), (2, 7, 3, 0)],
    ids=str,
)
def test_ms_deform_attn_in_each_form(attention_model, sizes):
    assert_all_agree(attention_model, **attention_inputs(*sizes))


def test_ms_deform_attn_at_nan_and_far_locations(attention_model):
    arguments = attention_inputs()
    arguments["sampling_locations"][0, :5, 0, 1, 0, 0] = torch.tensor([math.nan, math.inf, -math.inf, 3e9, -3e38])
    arguments["sampling_locations"][1, 2, 1, 0, 2, 1] = math.nan
    assert attention_model(**arguments)["equal points"].isnan().sum() == 2 * 8
    assert_all_agree(attention_model, **arguments)


@pytest.mark.parametrize("shapes", [[(5, 6), (3, 3)], [(5, 6), (1, 2)], [(7, 6), (3, 2)]], ids=str)
def test_ms_deform_attn_with_shapes_that_do_not_add_up(attention_model, shapes):
    with pytest.raises(Exception, match="while running Reshape"):
        attention_model(**attention_inputs() | {"spatial_shapes": torch.tensor(shapes)})


def test_ms_deform_attn_in_opset_18_with_a_fixed_list():
    arguments = ms_deform_attn.layer(points=[2, 3]) | {"spatial_shapes": [(5, 6), (3, 2)]}
    model = Exported(ops.ms_deform_attn, arguments, opset_version=18)
    assert [node.op_type for node in model.model.graph.node].count("GridSample") == 2
    assert_agrees(*model.both(**arguments), "ms_deform_attn")
