"""The edges of deformable attention."""

from math import inf, nan

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental import _config as shape_config

import boxwood
from boxwood import InputError, ops
from tests.contract.case import cast
from tests.contract.cases.ms_deform_attn import CASE, layer
from tests.contract.oracle import Oracle, evaluate
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.programs import reloaded
from tests.support.settings import torch_threads
from tests.support.stand_in import also_on_stand_in


def results(arguments):
    outputs, gradients = evaluate(ops.ms_deform_attn, arguments, CASE.differentiable)
    return *outputs, *gradients


def sample(maps, x, y, dtype=torch.float32):
    """One point of weight 1, on one `[H, W]` level."""
    value, location = (
        maps.to(dtype).reshape(1, -1, 1, 1),
        torch.tensor([x, y], dtype=torch.float32).reshape(1, 1, 1, 1, 1, 2),
    )
    return float(ops.ms_deform_attn(value, [maps.shape], location, torch.ones(1, 1, 1, 1, 1, dtype=dtype)))


@also_on_stand_in
@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(0.125, 0.25, 1), (0.875, 0.75, 8), (0.25, 0.5, 3.5), (0, 0.25, 0.5), (1, 1, 2), (1.125, 0.5, 0)],
)
def test_locations_are_x_then_y_between_the_outer_edges(x, y, expected):
    assert sample(torch.arange(1, 9).reshape(2, 4), x, y) == expected


@also_on_stand_in
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_locations_stay_in_float32(dtype):
    stripes = torch.arange(2048)[None] % 2
    assert sample(stripes, (2000.25 + 0.5) / 2048, 0.5, dtype) == 0.25


@also_on_stand_in
@pytest.mark.parametrize("channels", [5, 32])
@pytest.mark.parametrize("axis", [0, 1], ids=["x", "y"])
def test_nan_location_spoils_only_the_outputs_that_use_it(channels, axis):
    arguments = layer(channels=channels)
    arguments["sampling_locations"][1, 4, 2, 1, 0] = 9
    expected = results(arguments)
    arguments["sampling_locations"][1, 4, 2, 1, 0, axis] = nan
    output, grad_value, *_ = results(arguments)
    uses = torch.zeros(2, 7, 3, channels, dtype=torch.bool)
    uses[1, 4, 2] = True
    assert torch.equal(output.isnan(), uses.flatten(2))
    assert_identical([output[~uses.flatten(2)], grad_value], [expected[0][~uses.flatten(2)], expected[1]])


@also_on_stand_in
@pytest.mark.parametrize("far", [inf, -inf, 3e38, 2.0**31, -(2.0**31), 2.0**32 / 6])
@pytest.mark.parametrize("axis", [0, 1], ids=["x", "y"])
def test_vast_or_infinite_location_is_outside(far, axis):
    arguments = layer()
    arguments["sampling_locations"][:, ::2, :, :, 1, axis] = 9
    expected = results(arguments)
    arguments["sampling_locations"][:, ::2, :, :, 1, axis] = far
    assert_identical(results(arguments), expected)


@also_on_stand_in
@pytest.mark.parametrize("channels", [5, 8])
def test_a_sample_reads_neither_another_level_nor_the_far_side_of_its_own(channels):
    arguments = layer(channels=channels, shapes=[(2, 2), (4, 5), (2, 2)], points=[0, 9, 0], queries=30)
    arguments["sampling_locations"][..., 0] *= 0.3
    expected = ops.ms_deform_attn(**arguments)
    value = arguments["value"]
    value[:, :4], value[:, 24:], value[:, 8:24:5] = nan, nan, nan
    assert_identical(ops.ms_deform_attn(**arguments), expected)


@also_on_stand_in
def test_equal_points_per_level_are_the_plain_form():
    plain = layer()
    flat = {name: plain[name].flatten(3, 4) for name in ("sampling_locations", "attention_weights")}
    actual = results(plain | flat | {"points_per_level": (3, 3)})
    assert_identical([tensor.flatten() for tensor in actual], [tensor.flatten() for tensor in results(plain)])


@also_on_stand_in
def test_no_points_give_zeros():
    assert not any(tensor.any() for tensor in results(layer(points=0)))


@also_on_stand_in
def test_many_small_gradients_are_summed_in_float32():
    arguments = cast(layer(1, 3000, 1, 8, [(1, 1)], 1, reach=0), torch.bfloat16)
    Oracle(CASE, arguments).check()


@pytest.mark.parametrize("points", [3, [2, 0, 9, 1]], ids=str)
@pytest.mark.parametrize(("images", "heads"), [(1, 2), (2, 7)], ids=["few heads", "heads to go round"])
def test_threads_that_share_a_head_give_the_same_bits(images, heads, points):
    arguments = layer(images, 400, heads, 24, [(20, 31), (9, 14), (5, 7), (2, 3)], points)
    with torch_threads(1):
        Oracle(CASE, arguments).check()
        expected = results(arguments)
    for count in (4, 6, 16):
        with torch_threads(count):
            assert_identical(results(arguments), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("channels", [3, 32, 56])
@pytest.mark.parametrize("shapes", [[(9, 14), (5, 7), (2, 3)], [(1, 1), (1, 700), (700, 1)]], ids=["pyramid", "thin"])
def test_many_queries_give_the_same_bits_as_a_few_at_a_time(shapes, channels, dtype):
    arguments = cast(layer(2, 900, 2, channels, shapes, [2, 0, 9], reach=0.6), dtype)
    # A sample that is outside must not read the pixels that lie next to the border.
    arguments["value"][0, [0, -1], 0], arguments["value"][1, 1, 1] = nan, inf
    locations, weights = arguments.pop("sampling_locations"), arguments.pop("attention_weights")
    locations[:, 5::50, 0, 1, 0], locations[:, 7::50, 1, 4, 1] = nan, -inf

    def attend(queries):
        return ops.ms_deform_attn(
            sampling_locations=locations[:, queries], attention_weights=weights[:, queries], **arguments
        )

    expected = torch.cat([attend(slice(first, first + 30)) for first in range(0, 900, 30)], 1)
    assert 0.5 < expected.isfinite().double().mean() < 1
    assert_identical(attend(slice(None)), expected)


@pytest.mark.parametrize(("queries", "channels"), [(130, 500), (40, 499)], ids=["by head", "by image"])
def test_a_value_that_is_copied_in_parts(queries, channels):
    with torch_threads(1):
        Oracle(CASE, layer(2, queries, 3, channels, [(15, 16)], 8)).check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("channels", [3, 59])
def test_few_queries_whose_gradients_fall_in_many_bands(channels, dtype):
    Oracle(CASE, cast(layer(2, 70, 5, channels, [(50, 61), (9, 9)], [4, 3]), dtype)).check()


def test_a_batch_too_large_to_sort_at_once():
    def grad_value(images):
        part = arguments | {name: arguments[name][images].detach() for name in CASE.differentiable}
        value = part["value"].requires_grad_()
        return torch.autograd.grad(ops.ms_deform_attn(**part), value, gradient[images])[0]

    arguments, gradient = layer(12, 500, 8, 1, [(128, 64)], 8), torch.randn(12, 500, 8)
    assert_identical(grad_value(slice(12)), torch.cat([grad_value(slice(6)), grad_value(slice(6, 12))]))


@also_on_stand_in
def test_shapes_that_do_not_add_up_are_described():
    with pytest.raises(InputError, match=r"spatial_shapes: .* 36 pixels of value, got 39"):
        ops.ms_deform_attn(**layer() | {"spatial_shapes": [(5, 6), (3, 3)]})


def test_backward_keeps_only_the_inputs():
    arguments = layer()
    arguments["value"].requires_grad_()
    output = ops.ms_deform_attn(**arguments)
    saved = output.grad_fn.saved_tensors
    assert {tensor.data_ptr() for tensor in saved} == {tensor.data_ptr() for tensor in list(arguments.values())[:4]}


@shape_config.patch(use_duck_shape=False)
def test_a_list_of_symbolic_sizes_compiles_once():
    def attend(maps, locations, weights):
        value = torch.cat([level.flatten(1, 2) for level in maps], 1)
        return ops.ms_deform_attn(value, [level.shape[1:3] for level in maps], locations, weights)

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for step in range(3):
        maps = [torch.randn(2, 5 + step, 9 + step, 3, 8), torch.randn(2, 4 + step, 6 + 2 * step, 3, 8)]
        inputs = maps, layer()["sampling_locations"], layer()["attention_weights"]
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_accurate(compiled(*inputs), attend(*inputs).double())


class Listed(torch.nn.Module):
    def forward(self, maps, locations, weights):
        return ops.ms_deform_attn(maps.flatten(1, 2), [maps.shape[1:3]], locations, weights)

    @staticmethod
    def inputs(height, width):
        return torch.randn(2, height, width, 3, 8), torch.rand(2, 7, 3, 1, 4, 2), torch.rand(2, 7, 3, 1, 4)


def devices_in(graph):
    values = [node.meta.get("val") for node in graph.nodes]
    return {value.device.type for value in values if isinstance(value, torch.Tensor)}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_list_puts_no_tensor_in_the_compiled_graphs(dynamic):
    """On a GPU it would be a tensor on the CPU, at which Inductor ends a CUDA graph."""
    graphs = []

    def keep(module, _inputs):
        graphs.append(module.graph)
        return make_boxed_func(module)

    torch.compiler.reset()
    compiled = torch.compile(Listed(), fullgraph=True, dynamic=dynamic, backend=aot_autograd(fw_compiler=keep))
    compiled(*(tensor.requires_grad_() for tensor in Listed.inputs(5, 6))).sum().backward()
    assert ["ms_deform_attn_backward" in str(graph) for graph in graphs] == [False, True]
    values = [node.meta.get("val") for graph in graphs for node in graph.nodes]
    assert {value.dtype for value in values if isinstance(value, torch.Tensor)} == {torch.float32}


def test_a_list_of_symbolic_sizes_is_exported_with_no_tensor_on_the_cpu():
    sides = [dict.fromkeys([1, 2], torch.export.Dim.DYNAMIC), None, None]
    elsewhere = tuple(tensor.to("meta") for tensor in Listed.inputs(5, 6))
    assert devices_in(torch.export.export(Listed(), elsewhere, dynamic_shapes=sides).graph) == {"meta"}
    program, inputs = torch.export.export(Listed(), Listed.inputs(5, 6), dynamic_shapes=sides), Listed.inputs(9, 4)
    assert_identical(reloaded(program)(*inputs), Listed()(*inputs))
    decomposed = program.run_decompositions(boxwood.decompositions())
    assert "boxwood" not in str(decomposed.graph)
    assert_accurate(decomposed.module()(*inputs), Listed()(*(tensor.double() for tensor in inputs)))


@pytest.mark.parametrize(
    ("is_given", "listed", "blamed"),
    [(False, None, "spatial_shapes"), (True, [5, 6, 3, 2], "listed_shapes"), (False, [5, 6, 3], "listed_shapes")],
)
def test_the_registered_operator_takes_its_shapes_in_just_one_form(is_given, listed, blamed):
    value, shapes, *rest = layer().values()
    with pytest.raises(InputError, match=f"^{blamed}: "):
        torch.ops.boxwood.ms_deform_attn(value, shapes if is_given else None, *rest, listed)


def test_a_side_that_float32_cannot_hold():
    width = 2**24 + 3
    value = torch.ones(1, width, 1, 1, requires_grad=True)
    location = torch.tensor([1 - 2**-24, 0.5]).view(1, 1, 1, 1, 1, 2)
    output = ops.ms_deform_attn(value, [(1, width)], location, torch.ones(1, 1, 1, 1, 1))
    output.backward()
    assert output.item() == 1
    assert value.grad.flatten()[-3:].tolist() == pytest.approx([0, 0.5, 0.5], abs=1e-6)
