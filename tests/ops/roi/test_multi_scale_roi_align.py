"""The level that a box is pooled from, and the module."""

import copy
import inspect
import pickle
from functools import partial

import pytest
import torch
import torchvision
from torch.fx.experimental import _config as shape_config

from benches.workloads import scattered_boxes
from boxwood import InputError, ops
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.oracle import evaluate
from tests.contract.recording import recorded_calls
from tests.references.multi_scale_roi_align import multi_scale_roi_align as reference
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.layouts import channels_last
from tests.support.stand_in import also_on_stand_in, with_reference

STRIDES = [4, 8, 16, 32]
NAMES = [str(stride) for stride in STRIDES]
SCALES = [1 / stride for stride in STRIDES]


def scene(height=512, width=640, counts=(30, 20)):
    """The arguments of the module."""
    return {
        "x": {str(stride): torch.randn(len(counts), 3, height // stride, width // stride) for stride in STRIDES},
        "boxes": [scattered_boxes(count, width, height, 16, 1_500) for count in counts],
        "image_shapes": [(height, width)] * len(counts),
    }


def as_function(x, boxes, image_shapes, scales=SCALES, function=ops.multi_scale_roi_align, **options):
    return function(list(x.values()), boxes, 3, scales, 2, **options)


def module(library=ops, names=NAMES, **options):
    return library.MultiScaleRoIAlign(names, 3, 2, **options)


@also_on_stand_in
@with_reference("pool", ops.multi_scale_roi_align, reference)
@pytest.mark.parametrize(
    ("strides", "sides", "options", "expected"),
    [
        pytest.param(STRIDES, [1, 111, 112, 223, 224, 447, 448, 1800], {}, [4, 4, 8, 8, 16, 16, 32, 32], id="edges"),
        pytest.param(STRIDES, [223.999, 223.99995], {}, [8, 16], id="1e-6 of slack"),
        pytest.param(STRIDES, [(56, 896), (896, 55)], {}, [16, 8], id="by area"),
        pytest.param(STRIDES, [0, (900, 0), (-500, 500), (500, -500)], {}, [4] * 4, id="flat or inverted"),
        pytest.param(STRIDES, [-500], {}, [32], id="inverted twice, so of positive area"),
        pytest.param(STRIDES, [99, 100, 200], {"canonical_scale": 100, "canonical_level": 3}, [4, 8, 16], id="moved"),
        pytest.param([4, 16, 32], [60, 120, 230, 450, 1000], {}, [4, 4, 16, 32, 32], id="the finer on a tie"),
        pytest.param([4, 32], [120, 230], {}, [4, 32], id="the nearest"),
        pytest.param([8], [10, 1000], {}, [8, 8], id="one level"),
    ],
)
def test_level_of_a_box(pool, strides, sides, options, expected):
    features = [torch.full((1, 1, 1024 // stride, 1024 // stride), float(stride)) for stride in strides]
    sides = torch.stack([torch.tensor(side).float().expand(2) for side in sides])
    boxes = torch.cat([(-sides).clamp(min=0), sides.clamp(min=0)], 1)
    output = pool(features, [boxes], 1, [1 / stride for stride in strides], sampling_ratio=1, **options)
    assert_accurate(output.flatten(), torch.tensor(expected).double())


def test_maps_in_a_tuple_get_the_gradients_that_a_list_gets():
    arguments = scene()
    maps = [level.requires_grad_() for level in arguments["x"].values()]
    outputs = [ops.multi_scale_roi_align(kind(maps), arguments["boxes"], 3, SCALES) for kind in (tuple, list)]
    assert_identical(*(torch.autograd.grad(output.sum(), maps) for output in outputs))


def test_one_operator_forward_and_one_backward():
    assert len(recorded_calls(module(), scene(), ["x"])) == 2


def test_levels_and_images_without_boxes_get_zero_gradients():
    arguments = scene(counts=(0, 0, 0))
    arguments["boxes"][1] = torch.tensor([[10.0, 20, 160, 170]])
    _, gradients = evaluate(as_function, arguments, ["x"])
    assert [[level, image] for level in range(4) for image in range(3) if gradients[level][image].any()] == [[1, 1]]


@pytest.mark.parametrize("name", NAMES)
def test_gradient_of_one_level_alone(name):
    arguments = scene()
    expected = evaluate(as_function, arguments, ["x"])[1][NAMES.index(name)]
    level = arguments["x"].pop(name)

    def with_level(level):
        return as_function(**arguments | {"x": {key: arguments["x"].get(key, level) for key in NAMES}})

    assert_identical(evaluate(with_level, {"level": level}, ["level"])[1], expected)


@also_on_stand_in
@pytest.mark.parametrize("odd_one", ["4", "16"])
@pytest.mark.parametrize("convert", [torch.Tensor.bfloat16, channels_last])
def test_result_is_like_the_first_map_and_each_gradient_like_its_own(odd_one, convert):
    arguments = scene()
    maps = arguments["x"]
    maps[odd_one] = convert(maps[odd_one])
    precision = maps["4"].dtype
    ours = tensors(evaluate(as_function, arguments, ["x"]))
    truth = evaluate(partial(as_function, function=reference), cast(arguments, torch.float64), ["x"], precision)
    peer = evaluate(module(torchvision.ops), cast(arguments, torch.float32), ["x"], precision)
    for actual, like, *expected in zip(ours, [maps["4"], *maps.values()], tensors(truth), tensors(peer), strict=True):
        assert (actual.dtype, actual.stride(1) == 1) == (like.dtype, like.stride(1) == 1)
        assert_accurate(actual, *expected)


@pytest.mark.parametrize("names", [NAMES, ["16", "8", "absent"], ["8"]], ids=str)
@pytest.mark.parametrize("options", [{}, {"canonical_scale": 100, "canonical_level": 3}], ids=["default", "moved"])
def test_module_agrees_with_torchvision(names, options):
    arguments = cast(scene(counts=(30, 0, 20)), torch.float64) | {"image_shapes": [(200, 640), (500, 300), (90, 90)]}
    maps = arguments["x"]
    arguments["x"] = {name: maps[name] for name in maps if name in names}

    def outcome(pool):
        return tensors(evaluate(lambda x, **others: pool(maps | x, **others), arguments, ["x"]))

    ours, theirs = (module(library, names, **options) for library in (ops, torchvision.ops))
    for actual, expected in zip(outcome(ours), outcome(theirs), strict=True):
        assert_accurate(actual, expected)
    assert ours.state_dict() == theirs.state_dict()
    assert list(inspect.signature(ours.forward).parameters) == list(inspect.signature(theirs.forward).parameters)
    for option in ["scales", *inspect.signature(type(theirs)).parameters]:
        assert getattr(ours, option) == getattr(theirs, option)


@pytest.mark.parametrize("hold", [list, lambda maps: next(iter(maps))], ids=["list", "tensor"])
def test_module_refuses_maps_without_names(hold):
    arguments = scene()
    with pytest.raises(InputError, match="x: expected a dictionary of maps"):
        module()(**arguments | {"x": hold(arguments["x"].values())})


def test_scales_are_inferred_once_and_kept():
    pool, arguments = module(), scene()
    assert pool.scales is None
    expected = pool(**arguments)
    for twin in (pool, copy.deepcopy(pool), pickle.loads(pickle.dumps(pool))):
        assert_identical(twin(**arguments | {"image_shapes": [(2048, 2560)] * 2}), expected)
        assert twin.scales == SCALES


@pytest.mark.parametrize("aligned", [False, True])
def test_module_takes_scales_and_aligned(aligned):
    arguments, scales = scene(), [0.2, 0.1, 0.05, 0.025]
    output = module(spatial_scales=scales, aligned=aligned)(**arguments)
    assert_identical(output, as_function(**arguments, scales=scales, aligned=aligned))


@pytest.fixture(params=["given", "inferred"])
def with_scales(request):
    pool = module(spatial_scales=SCALES if request.param == "given" else None)
    if request.param == "inferred":
        pool(**scene())
    return pool


@shape_config.patch(use_duck_shape=False)
def test_module_compiles_once_for_every_size(with_scales):
    torch.compiler.reset()
    compiled = torch.compile(with_scales, fullgraph=True, dynamic=True)
    for step, arguments in enumerate([scene(), scene(320, 448, (7, 41))]):
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_identical(evaluate(compiled, arguments, ["x"]), evaluate(as_function, arguments, ["x"]))


def check_export(pool, dynamic, other):
    example = scene()
    shapes = {"x": dict.fromkeys(NAMES), "image_shapes": [(None, None)] * 2} | {
        name: map_tensors(lambda _, axes=axes: dict.fromkeys(axes, torch.export.Dim.DYNAMIC), example[name])
        for name, axes in dynamic.items()
    }
    program = torch.export.export(pool, (), example, dynamic_shapes=shapes)
    assert_identical(program.module()(**other | {"image_shapes": example["image_shapes"]}), as_function(**other))


def test_fresh_module_exports_with_dynamic_box_counts():
    check_export(module(), {"boxes": [0]}, scene(counts=(7, 41)))


def test_module_with_scales_exports_with_dynamic_image_sizes(with_scales):
    check_export(with_scales, {"boxes": [0], "x": [2, 3]}, scene(320, 448, (7, 41)))


@pytest.mark.parametrize("shape", [(576, 1024), (1024, 576), (480, 640), (300, 700)], ids=str)
def test_scales_are_not_guessed_for_an_image_that_is_padded_to_a_square(shape):
    features = {str(level): torch.randn(1, 2, 256 >> level, 256 >> level) for level in range(2)}
    inputs, scales = (features, [torch.tensor([[10.0, 20, 200, 300]])], [shape]), [1 / 4, 1 / 8]
    pool = ops.MultiScaleRoIAlign(list(features), 2, 2)
    with pytest.raises(InputError, match=r"spatial_scales: .*padded"):
        pool(*inputs)
    assert pool.scales is None
    told = ops.MultiScaleRoIAlign(list(features), 2, 2, spatial_scales=scales)
    torch.testing.assert_close(told(*inputs), pool(*inputs[:2], [(1024, 1024)]))
    assert pool.scales == scales
