"""The edges that the RoI operators share.

An operator joins through the `upright_forms` of its contract case.
Maps have 4k channels and outputs are 2x2 or 1x1, which suits position-sensitive operators too.
"""

import copy
import inspect
import itertools
import pickle
from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
import torchvision

from boxwood import InputError, ops
from tests.contract.case import RoiCase, cast, map_tensors, tensors
from tests.contract.cases import CASES
from tests.contract.cases.roi_align import scene
from tests.contract.cases.roi_align_rotated import rotated
from tests.contract.oracle import evaluate
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.layouts import MAP_FORMS, channels_last
from tests.support.pairwise import pairwise
from tests.support.stand_in import also_on_stand_in, not_on_stand_in

FAMILY = [case for case in CASES if isinstance(case, RoiCase)]
OPERATORS = {name: form for case in FAMILY for name, form in case.upright_forms.items()}
SAMPLING = {name: form for case in FAMILY if case.samples_each_axis for name, form in case.upright_forms.items()}
# The modules that torchvision also has: the name, the function, and options in the constructor's order.
MODULES = [
    ("RoIAlign", ops.roi_align, ((2, 2), 0.5, 3, True)),
    ("RoIPool", ops.roi_pool, ((2, 2), 0.5)),
    ("PSRoIAlign", ops.ps_roi_align, ((2, 2), 0.5, 3)),
    ("PSRoIPool", ops.ps_roi_pool, ((2, 2), 0.5)),
]

every_operator = pytest.mark.parametrize("pool", OPERATORS.values(), ids=OPERATORS)
sampling_operators = pytest.mark.parametrize("pool", SAMPLING.values(), ids=SAMPLING)
every_module = pytest.mark.parametrize(("name", "function", "options"), MODULES)


def on_maps(**axes):
    """Every operator with every value of `axes`, while the forms of the `features` take turns."""
    return pairwise(pool=OPERATORS, **axes, features=MAP_FORMS, indirect=["features"])


def pooled(pool, features, boxes, incoming=torch.ones_like):
    """The 2x2 result and the gradient of the features."""
    arguments = {"input": features, "boxes": boxes, "output_size": 2}
    (output,), (gradient,) = evaluate(pool, arguments, ["input"], layout=incoming)
    return output, gradient


@on_maps(index=[-1, 2, 0.3, 1.5, -0.3, nan, inf, -inf, 2**32, 1e30])
def test_bad_image_index_names_the_row(pool, features, rois, index):
    rois[3, 0] = index
    with pytest.raises(InputError, match=r"boxes.*row 3|row 3.*boxes"):
        pool(features, rois, 2)


@every_operator
def test_boxes_on_a_zero_batch(pool, features, rois):
    with pytest.raises(InputError, match="row 0"):
        pool(features[:0], rois, 2)


@also_on_stand_in
@every_operator
def test_more_box_lists_than_images(pool, features, rois):
    with pytest.raises(InputError, match="boxes"):
        pool(features, list(rois[:, 1:].chunk(3)), 2)


@also_on_stand_in
@on_maps(spoiled=list(itertools.product([1, 2, 3, 4], [nan, inf, -inf])))
def test_non_finite_coordinate_spoils_only_its_row(pool, features, rois, spoiled):
    column, value = spoiled
    rois[3, column] = value
    others = torch.arange(len(rois)) != 3
    expected = pooled(pool, features, rois[others])
    output, gradient = pooled(pool, features, rois)
    assert output[3].isnan().all()
    torch.testing.assert_close((output[others], gradient), expected)


@also_on_stand_in
@every_operator
def test_spoiled_row_ignores_its_incoming_nan(pool, features):
    _, gradient = pooled(pool, features, torch.tensor([[0, 1, 1, nan, 5]]), partial(torch.full_like, fill_value=nan))
    assert not gradient.any()


@also_on_stand_in
@every_operator
@pytest.mark.parametrize("box", [[40, 40, 50, 50], [-30, -30, -20, -20], [2, 40, 8, 50], [1e30, 1e30, 2e30, 2e30]])
def test_roi_outside_the_map_reads_nothing(pool, features, box):
    output, gradient = pooled(pool, features.fill_(inf), torch.tensor([[0.0, *box]]))
    assert not output.any()
    assert not gradient.any()


@also_on_stand_in
@every_operator
def test_non_finite_pixels_outside_the_roi_are_not_read(pool, features):
    roi = torch.tensor([[1, 4.2, 4.2, 7.6, 7.6]])
    surrounded = torch.full_like(features, nan)
    surrounded[1, :, 3:10, 3:10] = features[1, :, 3:10, 3:10]
    assert_identical(pool(surrounded, roi, 2), pool(features, roi, 2))


@also_on_stand_in
@sampling_operators
@pytest.mark.parametrize("side", [1e9, 1e18, 3e38])
def test_cost_of_a_vast_box_is_bounded_by_the_map(pool, features, side):
    """Visiting every sample would never end. Nearly all of them are outside the map."""
    for tensor in pooled(pool, features, torch.tensor([[0, 0, 0, side, side], [1, -side, -side, side, side]])):
        assert tensor.abs().max() < 1e-6


@also_on_stand_in
@pytest.mark.parametrize("pool", [ops.roi_pool, ops.ps_roi_pool])
@pytest.mark.parametrize("side", [1e9, 1e18, 3e38])
def test_vast_bin_is_clipped_to_the_map(pool, features, side):
    vast, covering = (torch.tensor([[1.0, 0, 0, end, end]]) for end in (side, 100))
    assert_identical(pooled(pool, features, vast), pooled(pool, features, covering))


@also_on_stand_in
@sampling_operators
def test_largest_sampling_ratio(pool):
    operands = torch.ones(1, 4, 6, 6), torch.tensor([[0.0, 1, 1, 4, 4]]), 2
    output = pool(*operands, sampling_ratio=32)
    assert_accurate(output, torch.ones_like(output).double())
    with pytest.raises(InputError, match="sampling_ratio: expected at most 32, got 33"):
        pool(*operands, sampling_ratio=33)


@also_on_stand_in
def test_largest_sampling_ratio_of_the_registered_operators():
    """They run in torchvision's place, and in programs that were exported with such a ratio."""
    features, upright = torch.ones(1, 4, 6, 6), torch.tensor([[0.0, 1, 1, 4, 4]])
    for output in (
        torch.ops.boxwood.roi_align(features, upright, [2, 2], 1.0, 65_536, False),
        torch.ops.boxwood.ps_roi_align(features, upright, [2, 2], 1.0, 65_536),
        torch.ops.boxwood.roi_align_rotated(features, torch.tensor([[0.0, 3, 3, 3, 3, 20]]), [1, 1], 1.0, 256),
    ):
        assert_accurate(output, torch.ones_like(output).double())


@also_on_stand_in
@every_operator
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_large_bin_is_summed_in_float32(pool, dtype):
    output = pool(torch.ones(1, 4, 200, 200, dtype=dtype), torch.tensor([[0, 2, 2, 192, 192]], dtype=dtype), 1)
    assert_accurate(output, torch.ones(1, 4, 1, 1).double())


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [4, 36])
def test_gradients_are_summed_in_float32(pool, dtype, channels):
    features = torch.ones(1, channels, 4, 4, dtype=dtype)
    rois = torch.tensor([[0.0, 0, 0, 2, 2]])
    once = pooled(pool, features.double(), rois)[1]
    assert_accurate(pooled(pool, features, rois.repeat(5000, 1))[1], 5000 * once)


@also_on_stand_in
@on_maps(sequence=[list, tuple])
def test_list_of_boxes_equals_the_table(pool, features, rois, sequence):
    assert_identical(pooled(pool, features, sequence([rois[:2, 1:], rois[2:, 1:]])), pooled(pool, features, rois))
    assert_identical(pool(features, sequence([rois[:0, 1:], rois[2:, 1:]]), 2), pool(features, rois[2:], 2))


@on_maps(autocast=[False, True])
def test_list_of_boxes_in_mixed_dtypes(pool, features, rois, autocast):
    rois[:2] = rois[:2].half()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = pool(features, [rois[:2, 1:].half(), rois[2:, 1:]], 2)
    assert_identical(output, pool(features, rois, 2))


@also_on_stand_in
@every_operator
@pytest.mark.parametrize(("dtype", "count"), [(torch.bfloat16, 258), (torch.float16, 2050), (torch.uint8, 258)])
def test_each_tensor_of_a_long_list_reads_its_own_image(pool, dtype, count):
    images = torch.arange(float(count))
    features = images[:, None, None, None].expand(count, 4, 4, 4)
    output = pool(features, [torch.tensor([[1, 1, 2, 2]], dtype=dtype)] * count, 1)
    assert_identical(output[:, 0, 0, 0].round(), images)


@on_maps(size={repr(size): size for size in [2, [2, 2], np.int64(2), (np.int32(2), 2), torch.Size([2, 2])]})
def test_forms_of_output_size(pool, features, rois, size):
    assert_identical(pool(features, rois, size), pool(features, rois, (2, 2)))


@every_operator
def test_offsets_past_2_to_the_31(pool):
    features = torch.from_numpy(np.zeros((2049, 16, 256, 256), np.float16))  # untouched pages take no memory
    features[-1] = torch.randn(16, 256, 256)
    box = [200.0, 210, 250, 240]
    expected = pool(features[-1:], torch.tensor([[0, *box]]), 2)
    torch.testing.assert_close(pool(features, torch.tensor([[2048, *box]]), 2), expected)


@also_on_stand_in
@on_maps(size=[2**22, 2**31, 2**62])
def test_result_that_cannot_be_allocated_is_an_exception(pool, features, rois, size):
    with pytest.raises((MemoryError, RuntimeError)):
        pool(features, rois, size)


@every_operator
def test_backward_does_not_keep_the_features(pool, features, rois):
    activations = features.requires_grad_() * 2
    storage = torch.multiprocessing.reductions.StorageWeakRef(activations.untyped_storage())
    output = pool(activations, rois, 2)
    del activations
    assert storage.expired()
    output.sum().backward()
    torch.testing.assert_close(features.grad, 2 * pooled(pool, features, rois)[1])


@every_module
def test_module_calls_its_function(name, function, options, features, rois):
    module = getattr(ops, name)(*options)
    for twin in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_identical(twin(features, rois), function(features, rois, *options))


@every_module
def test_module_is_torchvisions_from_outside(name, function, options):
    ours, theirs = getattr(ops, name)(*options), getattr(torchvision.ops, name)(*options)
    assert ours.state_dict() == theirs.state_dict()
    assert list(inspect.signature(ours.forward).parameters) == list(inspect.signature(theirs.forward).parameters)
    for option in inspect.signature(type(theirs)).parameters:
        assert getattr(ours, option) == getattr(theirs, option)


@also_on_stand_in
@pytest.mark.parametrize("name", ["roi_align", "roi_align_rotated", "roi_pool", "ps_roi_align"])
@pytest.mark.parametrize(
    ("images", "channels"), [(1, 530), not_on_stand_in(4, 200), not_on_stand_in(8, 96), not_on_stand_in(8, 288)]
)
def test_wide_blocks_of_channels_last_maps(name, images, channels):
    """On the CPU, these set the channels in a block. With one bin, `ps_roi_align` takes the same blocks."""
    arguments = cast(scene(images, channels, 6, 7, 90, 5), torch.float64)
    arguments["output_size"] = 1 if name.startswith("ps_") else (3, 4)
    if name == "roi_align_rotated":
        arguments["boxes"] = torch.column_stack([arguments["boxes"][:, 0], rotated(arguments["boxes"][:, 1:], 30)])
    actual = evaluate(getattr(ops, name), map_tensors(channels_last, arguments), ["input"], layout=channels_last)
    for got, truth in zip(tensors(actual), tensors(evaluate(getattr(ops, name), arguments, ["input"])), strict=True):
        assert_accurate(got, truth)
