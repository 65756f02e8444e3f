"""The edges of `deform_conv2d`, and `DeformConv2d` as a stand-in for torchvision's."""

import copy
import inspect
import io
import pickle
from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode
from torch.nn.functional import conv2d

from boxwood import InputError, ops
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases.deform_conv2d import CASE, layer
from tests.contract.oracle import Oracle, evaluate
from tests.contract.recording import recorded_calls
from tests.references.deform_conv2d import deform_conv2d as reference
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.layouts import channels_last
from tests.support.pairwise import pairwise
from tests.support.settings import torch_threads
from tests.support.stand_in import also_on_stand_in, with_reference

KINDS = {
    "narrow": {"channels": 3, "filters": 5, "groups": 1, "offset_groups": 1},
    "wide": {"channels": 40, "filters": 20, "groups": 1, "offset_groups": 1},
    "offset groups": {"channels": 32, "filters": 6, "groups": 1, "offset_groups": 4},
    "groups that line up": {"channels": 8, "filters": 12, "groups": 4, "offset_groups": 2},
    "groups that do not line up": {"channels": 18, "filters": 6, "groups": 3, "offset_groups": 2},
    "depthwise": {"channels": 20, "filters": 20, "groups": 20, "offset_groups": 2},
}
LAYOUTS = [torch.clone, channels_last]
# Positional arguments of the module's constructor.
MODULES = [(4, 6, 3), (4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2), (6, 6, 3, 2, 1, 1, 6, False)]

both_forms = with_reference("convolve", ops.deform_conv2d, reference)
every_module = pytest.mark.parametrize("options", MODULES, ids=str)


@pytest.fixture(params=KINDS.values(), ids=list(KINDS))
def kind(request):
    return request.param


@pytest.fixture(params=LAYOUTS)
def arguments(request, kind):
    return map_tensors(request.param, layer(2, size=(6, 7), **kind))


def on_layers(**axes):
    """Pairwise over `axes`, the kinds of layer and the layouts of the `arguments`."""
    return pairwise(kind=KINDS, **axes, arguments=LAYOUTS, indirect=["kind", "arguments"])


def results(arguments, convolve=ops.deform_conv2d, **options):
    """The output, and each gradient under the name of its argument."""
    return by_name(evaluate(convolve, arguments, CASE.differentiable, **options))


def by_name(evaluated):
    return dict(zip(["output", *CASE.differentiable], tensors(evaluated), strict=True))


def pointwise(input, offset):
    """Arguments under which the output is the samples themselves."""
    mask = torch.ones_like(offset[:, :1])
    weight, bias = input.new_ones(input.shape[1], 1, 1, 1), input.new_zeros(input.shape[1])
    return {"input": input, "offset": offset, "weight": weight, "bias": bias, "mask": mask}


def inputs_of(module):
    options = {name: getattr(module, name) for name in ("groups", "stride", "padding", "dilation")}
    drawn = layer(2, module.in_channels, module.out_channels, (8, 9), module.kernel_size, offset_groups=2, **options)
    return {name: drawn[name] for name in ("input", "offset", "mask")}


@also_on_stand_in
@both_forms
@pairwise(padding=["same", "valid", (2, 1)], kernel=[1, 2, 3, (4, 3), (1, 4)], groups=[1, 4])
@pytest.mark.parametrize("dilation", [1, (2, 3)], ids=str)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_zero_offsets_give_conv2d(convolve, padding, kernel, dilation, groups):
    drawn = cast(layer(2, 4, 4, (9, 11), kernel, groups, padding=padding, dilation=dilation), torch.float64)
    expected = conv2d(drawn["input"], drawn["weight"], drawn["bias"], 1, padding, dilation, groups)
    assert_accurate(convolve(**drawn | {"offset": 0 * drawn["offset"], "mask": None}), expected)


@also_on_stand_in
def test_valid_padding_takes_a_stride():
    drawn = layer(2, 4, 6, (9, 11), stride=2, padding=0)
    assert_identical(results(drawn | {"padding": "valid"}), results(drawn))


@also_on_stand_in
@pytest.mark.parametrize("stride", [2, (1, 2), (2, 1)], ids=str)
def test_same_padding_refuses_a_stride(stride):
    with pytest.raises(InputError, match=r"same.*stride|stride.*same"):
        ops.deform_conv2d(**layer(2, 4, 6, 9, stride=stride, padding="same"))


@also_on_stand_in
@both_forms
@pytest.mark.parametrize("axis", [0, 1], ids=["y", "x"])
@pytest.mark.parametrize(
    ("position", "value", "slope"),
    [
        (-1.25, 0, 0),
        (-1, 0, 1),
        (-0.25, 0.75, 1),
        (0, 1, 2),
        (1, 3, 4),
        (1.5, 5, 4),
        (2, 7, -7),
        (2.75, 1.75, -7),
        (3, 0, 0),
    ],
)
def test_value_and_right_hand_slope_along_one_axis(convolve, axis, position, value, slope):
    ramp = torch.tensor([1.0, 3, 7]).reshape((1, 1, 1, 3) if axis else (1, 1, 3, 1))
    offset = torch.zeros(1, 2, 1, 1)
    offset[0, axis] = position
    found = results(pointwise(ramp, offset) | {"stride": 3}, convolve, layout=torch.ones_like)
    assert (found["output"].item(), found["offset"][0, axis].item()) == (value, slope)


@on_layers(far=[inf, -inf, 3e38, 2.0**31, -(2.0**31), 2.0**32, -(2.0**63)])
def test_vast_or_infinite_offset_is_outside(arguments, far):
    chosen = torch.rand(arguments["offset"].shape) < 0.2
    oracle = Oracle(CASE, arguments | {"offset": arguments["offset"].masked_fill(chosen, 100)})
    oracle.check(lambda offset, **rest: ops.deform_conv2d(offset=offset + torch.where(chosen, far, 0), **rest))


@on_layers(axis={"y": 0, "x": 1}, other=[0.5, 100, inf], group=[0, -1])
def test_nan_offset_spoils_only_what_uses_it(arguments, kind, axis, other, group):
    oracle = Oracle(CASE, arguments)
    truth, peer = by_name(oracle.truth), by_name(oracle.peer)
    group %= kind["offset_groups"]
    tap = 9 * group + 5  # row 1 and column 2 of the kernel
    arguments["offset"][1, 2 * tap + axis, 3, 4] = nan
    arguments["offset"][1, 2 * tap + 1 - axis, 3, 4] = other
    sampled = torch.arange(kind["channels"]).chunk(kind["offset_groups"])[group]
    reads = torch.isin(torch.arange(kind["channels"]), sampled).view(kind["groups"], -1)
    reads = reads.repeat_interleave(kind["filters"] // kind["groups"], 0)

    touched = {name: torch.zeros(tensor.shape, dtype=torch.bool) for name, tensor in truth.items()}
    touched["output"][1, :, 3, 4] = reads.any(1)
    touched["input"][1, sampled] = True
    touched["offset"][1, 2 * tap : 2 * tap + 2, 3, 4] = True
    touched["weight"][:, :, 1, 2] = reads
    touched["mask"][1, tap, 3, 4] = True

    found = results(arguments)
    assert_identical(found["output"].isnan(), touched["output"])
    for name, where in touched.items():
        assert_accurate(found[name][~where], truth[name][~where], peer[name][~where], name)


@also_on_stand_in
def test_every_offset_nan(arguments):
    arguments["offset"].fill_(nan)
    found = results(arguments, layout=torch.ones_like)
    assert found["output"].isnan().all()
    assert (found["bias"] == found["output"][:, 0].numel()).all()


@also_on_stand_in
@on_layers(junk=[inf, nan])
def test_samples_outside_the_map_read_no_pixel(arguments, junk):
    """Every sample is below the first row, and many are partly or wholly outside the map."""
    arguments["offset"][:, ::2].abs_().add_(2)
    expected = results(arguments)
    arguments["input"][:, :, 0] = junk
    assert_identical(results(arguments), expected)


@also_on_stand_in
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_offset_counts_at_x_600(dtype):
    input, offset = torch.zeros(1, 1, 1, 602, dtype=dtype), torch.zeros(1, 2, 1, 602, dtype=dtype)
    input[..., 601], offset[:, 1] = 1, 0.25
    assert ops.deform_conv2d(**pointwise(input, offset))[0, 0, 0, 599:].tolist() == [0, 0.25, 0.75]


@also_on_stand_in
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_5000_unit_gradients_sum_to_5000(dtype):
    offset = -torch.stack(torch.meshgrid(torch.arange(50), torch.arange(100), indexing="ij"))[None].to(dtype)
    found = results(pointwise(torch.ones(1, 1, 50, 100, dtype=dtype), offset), layout=torch.ones_like)
    for total in (found["input"][0, 0, 0, 0], found["weight"].squeeze(), found["bias"].squeeze()):
        assert_accurate(total, torch.tensor(5000).double())


@also_on_stand_in
@pytest.mark.parametrize(("name", "expected"), [("offset", r"2, 18, 6, 7"), ("mask", r"2, 9, 6, 7")])
@pytest.mark.parametrize("axis", [0, 2, 3])
def test_wrong_shape_states_the_right_one(name, expected, axis):
    drawn = layer(2, 3, 5, (6, 7))
    with pytest.raises(InputError, match=rf"{name}.*{expected}"):
        ops.deform_conv2d(**drawn | {name: drawn[name].narrow(axis, 0, 1)})


@also_on_stand_in
@pytest.mark.parametrize(
    "change", [{"dilation": 5}, {"dilation": 2**62}, {"padding": 2**31}, {"padding": 2**63}, {"stride": 2**63}], ids=str
)
def test_geometry_that_does_not_fit_is_refused(change):
    with pytest.raises(InputError):
        ops.deform_conv2d(**layer(2, 3, 5, (6, 7)) | change)


@also_on_stand_in
def test_result_that_cannot_be_allocated_is_an_exception():
    side = 2**25 + 1
    one = torch.ones(1, 1, 1, 1)
    with pytest.raises((MemoryError, RuntimeError)):
        ops.deform_conv2d(one, one.expand(1, 2, side, side), one, padding=side // 2)


def test_images_2_to_the_31_elements_apart():
    drawn = layer(2, 16, 5, 16)
    distant = torch.from_numpy(np.zeros((2**19 + 1, 16, 16, 16), np.float16))[:: 2**19]  # untouched pages are free
    Oracle(CASE, drawn | {"input": distant.copy_(drawn["input"])}).check()


@pytest.mark.parametrize("form", [2, [2, 2], np.int64(2), (np.int32(2), 2), torch.Size([2, 2])], ids=repr)
def test_forms_of_options(form):
    drawn = layer(2, 3, 5, (6, 7), stride=(2, 2), padding=(2, 2), dilation=(2, 2))
    converted = drawn | dict.fromkeys(["stride", "padding", "dilation"], form)
    assert_identical(ops.deform_conv2d(**converted), ops.deform_conv2d(**drawn))


@pytest.mark.parametrize(("batch", "size"), [(1, (90, 110)), (40, 7)], ids=["one image", "small images"])
def test_same_bits_at_every_thread_count(kind, batch, size):
    drawn = layer(batch, size=size, **kind)
    with torch_threads(1):
        expected = results(drawn)
    with torch_threads(3):
        assert_identical(results(drawn), expected)


@also_on_stand_in
def test_each_gradient_alone(arguments):
    together = results(arguments)
    for name in CASE.differentiable:
        assert_identical(evaluate(ops.deform_conv2d, arguments, [name])[1], together[name], name)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("route", ["eager", "dispatcher", "compiled", "exported"])
def test_autocast_gives_the_weight_the_dtype_of_half_features(half, route):
    def registered(input, offset, weight, bias, mask, **_):
        return torch.ops.boxwood.deform_conv2d(input, offset, weight, bias, mask, [1, 1], [1, 1, 1, 1], [1, 1])

    class Model(torch.nn.Module):
        def forward(self, **arguments):
            with torch.autocast("cpu"):
                return (registered if route == "dispatcher" else ops.deform_conv2d)(**arguments)

    drawn = layer(2, 3, 5, (6, 7))
    drawn["input"] = drawn["input"].to(half)
    model = Model()
    if route == "compiled":
        torch.compiler.reset()
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    elif route == "exported":
        model = torch.export.export(model, (), drawn).module()
    expected = results(drawn, lambda weight, **others: ops.deform_conv2d(weight=weight.to(half), **others))
    assert_identical(results(drawn, model), expected)


def test_autocast_rule_applies_to_cuda_tensors():
    with FakeTensorMode():
        input = torch.empty(1, 2, 3, 3, dtype=torch.float16, device="cuda")
        offset, weight = torch.empty(1, 2, 3, 3, device="cuda"), torch.empty(4, 2, 1, 1, device="cuda")
        # Without a GPU, `torch.autocast` switches itself off.
        torch.set_autocast_enabled("cuda", True)
        try:
            (_, arguments, _), *_ = recorded_calls(partial(ops.deform_conv2d, input, offset, weight), {}, ())
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert [tensor.dtype for tensor in tensors(arguments)] == [torch.float16, torch.float32, torch.float16]


def test_backward_keeps_only_the_inputs(arguments):
    given, saved = {tensor.requires_grad_().data_ptr() for tensor in tensors(arguments)}, set()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.add(tensor.data_ptr()), lambda _: None):
        ops.deform_conv2d(**arguments)
    assert given - {arguments["bias"].data_ptr()} <= saved <= given


@every_module
def test_module_is_torchvisions_from_outside(options):
    def seeded(library):
        torch.manual_seed(7)
        return library.DeformConv2d(*options)

    def parameters(function):
        return [(parameter.name, parameter.default) for parameter in inspect.signature(function).parameters.values()]

    ours, theirs = seeded(ops), seeded(torchvision.ops)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_identical(ours.state_dict(), theirs.state_dict())
    assert parameters(type(ours)) == parameters(type(theirs))
    assert parameters(ours.forward) == parameters(theirs.forward)
    assert (ours.bias is None) == (theirs.bias is None)
    for name in inspect.signature(type(theirs)).parameters.keys() - {"bias"}:
        assert getattr(ours, name) == getattr(theirs, name)


@every_module
@pytest.mark.parametrize("version", [1, 2])
def test_torchvision_checkpoint_loads_unchanged(options, version):
    ours, theirs = ops.DeformConv2d(*options).double(), torchvision.ops.DeformConv2d(*options).double()
    torch.save(theirs.state_dict(), file := io.BytesIO())
    ours.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    inputs = tensors(cast(inputs_of(theirs), torch.float64))[: 1 + version]
    assert_accurate(ours(*inputs), theirs(*inputs).detach())


@pytest.mark.parametrize("options", [*MODULES, (4, 6, (2, 4), 1, "same", (3, 1)), (4, 6, 3, 2, "valid")], ids=str)
def test_module_and_its_copies_call_the_function(options):
    module = ops.DeformConv2d(*options)
    inputs = inputs_of(module)
    geometry = dict(zip(["stride", "padding", "dilation"], options[3:], strict=False))
    expected = ops.deform_conv2d(**inputs, weight=module.weight, bias=module.bias, **geometry)
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_identical(twin(**inputs), expected)


@pytest.mark.parametrize(("channels", "name"), [((5, 6), "in_channels"), ((4, 5), "out_channels")])
def test_module_refuses_groups_that_do_not_divide(channels, name):
    with pytest.raises(InputError, match=name):
        ops.DeformConv2d(*channels, 3, groups=2)


@also_on_stand_in
@pytest.mark.parametrize("dilation", [2**62, -(2**62)])
def test_same_padding_of_a_vast_dilation_blames_the_dilation(dilation):
    input, offset, weight = torch.zeros(1, 1, 4, 4), torch.zeros(1, 162, 4, 4), torch.zeros(1, 1, 9, 9)
    with pytest.raises(ValueError, match="dilation"):
        ops.deform_conv2d(input, offset, weight, padding="same", dilation=dilation)


def test_a_number_of_offset_groups_is_not_taken_for_the_bias():
    with pytest.raises(InputError, match="bias: expected True or False, got 4"):
        ops.DeformConv2d(8, 8, 3, 1, 1, 1, 1, 4)
