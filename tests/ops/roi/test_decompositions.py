"""The plain-ATen forms of the RoI operators do what the kernels do, and can be exported."""

import inspect
from math import inf, nan

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import boxwood
from boxwood._decompositions import roi_align, roi_pool
from boxwood._torch import rois as _rois
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases import CASES
from tests.contract.oracle import evaluate
from tests.support.accuracy import FLOATS, assert_accurate
from tests.support.layouts import channels_last
from tests.support.pairwise import pairwise

FORMS = {
    form.__name__: form
    for form in (
        roi_align.roi_align,
        roi_align.multi_scale_roi_align,
        roi_align.ps_roi_align,
        roi_pool.roi_pool,
        roi_pool.ps_roi_pool,
    )
}
ROI_CASES = [case for case in CASES if case.name in FORMS]
every_case = pytest.mark.parametrize("case", ROI_CASES, ids=str)
every_path = pytest.mark.parametrize(
    ("case", "options"),
    [
        (case, options)
        for case in ROI_CASES
        for options in ([{"sampling_ratio": ratio} for ratio in (-1, 2, 5)] if "align" in case.name else [{}])
    ],
    ids=str,
)


def decomposed(case):
    """The decomposition, taking the arguments of the public function."""

    def call(boxes, output_size, **arguments):
        table = _rois.table(boxes, tensors(arguments[case.features])[0])
        size = [output_size] * 2 if isinstance(output_size, int) else output_size
        return FORMS[case.name](boxes=table, output_size=size, **arguments)

    return call


def assert_like_kernel(case, arguments):
    actual, expected = (tensors(evaluate(f, arguments, case.differentiable)) for f in (decomposed(case), case.function))
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == wanted.dtype
        assert_same_values(got, wanted)


def assert_same_values(actual, expected):
    finite = expected.isfinite()
    torch.testing.assert_close(actual[~finite], expected[~finite], equal_nan=True)
    assert_accurate(actual[finite], expected[finite].double())


@every_case
def test_signature_is_the_schemas(case):
    schema = getattr(torch.ops.boxwood, case.name).default._schema
    assert list(inspect.signature(FORMS[case.name]).parameters) == [argument.name for argument in schema.arguments]


@pytest.mark.parametrize(("case", "key"), [(case, key) for case in ROI_CASES for key in case.awkward], ids=str)
def test_awkward_input_in_float32(case, key):
    assert_like_kernel(case, case.awkward[key]())


@pairwise(case=ROI_CASES, dtype=FLOATS, layout=[torch.Tensor.contiguous, channels_last])
def test_dtype_and_layout_under_autocast(case, dtype, layout):
    arguments = map_tensors(layout, cast(case.typical(0), dtype))
    with torch.autocast("cpu"):
        actual, expected = decomposed(case)(**arguments), case.function(**arguments)
    assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
    assert_same_values(actual, expected)


@pytest.mark.parametrize(("case", "key"), [(case, key) for case in ROI_CASES for key in case.empty], ids=str)
def test_empty_input(case, key):
    assert_like_kernel(case, case.typical(0) | case.empty[key][0])


@every_path
@pytest.mark.parametrize("value", [nan, inf, -inf, 3e3, -65_536, 1e9, 3e38])
def test_wild_coordinates(case, options, value):
    arguments = cast(case.typical(0), torch.float64 if value == 1e9 else torch.float32) | options
    arguments["boxes"][:4, 1:].diagonal().fill_(value)
    assert_like_kernel(case, arguments)


@every_path
def test_pixels_that_are_not_finite_reach_only_the_bins_that_read_them(case, options):
    arguments = case.typical(1) | options
    for level in tensors(arguments[case.features]):
        for value in (nan, inf, -inf):
            level[torch.rand(level.shape) < 0.02] = value
        level[:, 0], level[:, 1, :6], level[..., 0, 0] = nan, -inf, inf
    assert_same_values(decomposed(case)(**arguments), case.function(**arguments))


@every_case
@pytest.mark.parametrize("index", [-1, -0.5, 2, nan])
def test_bad_image_index_is_like_a_nan_coordinate(case, index):
    arguments = case.typical(0)
    bad_index, bad_corner = arguments["boxes"].clone(), arguments["boxes"].clone()
    bad_index[3, 0], bad_corner[3, 1] = index, nan
    actual = evaluate(decomposed(case), arguments | {"boxes": bad_index}, case.differentiable)
    expected = evaluate(case.function, arguments | {"boxes": bad_corner}, case.differentiable)
    for got, wanted in zip(tensors(actual), tensors(expected), strict=True):
        assert_same_values(got, wanted)


def test_first_maximum_gets_the_gradient():
    case = next(case for case in ROI_CASES if case.name == "roi_pool")
    arguments = case.typical(2)
    assert_like_kernel(case, arguments | {"input": arguments["input"].round().clamp(max=0), "output_size": 2})


@pytest.mark.parametrize(
    ("case", "ratio"),
    [(case, ratio) for case in ROI_CASES for ratio in ([-1, 2] if "align" in case.name else [None])],
    ids=str,
)
def test_export_with_any_number_of_boxes_and_maps_of_any_size(case, ratio):
    """Dynamic sizes take seconds to decompose, so each operator has its maps dynamic with only one of the ratios."""
    arguments = case.typical(1) | {"output_size": (2, 3)} | ({"sampling_ratio": ratio} if ratio else {})
    features, boxes = arguments.pop(case.features), arguments.pop("boxes")

    class Model(torch.nn.Module):
        def forward(self, features, boxes):
            return case.function(features, boxes, **arguments)

    # With dynamic channels, torch ties a position-sensitive program to at least one box. The next test has those.
    sides = dict.fromkeys([0, 2, 3] if case.name.startswith("ps_") else range(4), torch.export.Dim.AUTO)
    sides = sides if ratio != 2 and case.name != "roi_pool" else None
    shapes = map_tensors(lambda _: sides, features), {0: torch.export.Dim("boxes")}
    program = torch.export.export(Model(), (features, boxes), dynamic_shapes=shapes)
    program = program.run_decompositions(boxwood.decompositions())
    assert not any("boxwood" in str(node.target) for node in program.graph.nodes)
    for table in (boxes[:0], boxes[:1], torch.cat([boxes, boxes * torch.tensor([1, 1, 1, 3, 3])])):
        assert_same_values(program.module()(features, table), Model()(features, table))
    if sides:
        other = [*map(case.typical(3).get, [case.features, "boxes"])]
        assert_same_values(program.module()(*other), Model()(*other))


def test_position_sensitive_maps_with_any_number_of_channels():
    model, boxes = boxwood.ops.PSRoIPool((1, 2), 0.5), torch.tensor([[0, 1, 2, 9, 8], [1, 4, 0, 7, 11.0]])
    shapes = [torch.export.Dim.AUTO] * 4, None
    program = torch.export.export(model, (torch.randn(2, 6, 7, 8), boxes), dynamic_shapes=shapes)
    features = torch.randn(3, 10, 9, 6)
    decomposed_model = program.run_decompositions(boxwood.decompositions()).module()
    assert_same_values(decomposed_model(features, boxes), model(features, boxes))


def test_argmax_is_the_kernels():
    arguments = next(case for case in ROI_CASES if case.name == "roi_pool").typical(2)
    input, boxes = arguments["input"].round(), arguments["boxes"]
    input[:, 0], input[:, 1], boxes[2, 3] = nan, -inf, nan
    expected = torch.ops.boxwood.roi_pool_with_argmax(input, boxes, [3, 4], 0.5)[1]
    assert torch.equal(roi_pool.roi_pool_with_argmax(input, boxes, [3, 4], 0.5)[1], expected)


def test_roi_pool_says_why_its_maps_must_be_static():
    program = next(case for case in ROI_CASES if case.name == "roi_pool").exported()
    with pytest.raises(boxwood.InputError, match=r"static height and width.*a step for each doubling"):
        program.run_decompositions(boxwood.decompositions())


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.bytes = max([self.bytes, *(tensor.untyped_storage().nbytes() for tensor in tensors(result))])
        return result


@every_path
def test_no_tensor_is_over_ten_times_a_real_map(case, options):
    with torch._subclasses.FakeTensorMode(), LargestTensor() as largest:
        input = torch.empty(1, 245, 200, 304)
        features = input if case.features == "input" else [input] * 3
        sizes = {case.features: features, "boxes": torch.empty(1000, 5), "output_size": 7}
        decomposed(case)(**case.typical(0) | options | sizes)
    assert largest.bytes <= 10 * input.nbytes
