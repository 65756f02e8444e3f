"""Exported models hold only standard ONNX, and onnxruntime gives boxwood's results with them.

An export takes seconds, so the variants of a family are the named outputs of one model.
"""

import functools
import math
import re
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils._pytree import tree_flatten, tree_unflatten

import boxwood
from boxwood import ops
from boxwood._integrations.onnx import TRANSLATIONS
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases import CASES, deform_conv2d, ms_deform_attn, nms, roi_align
from tests.contract.oracle import Oracle
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.processes import python

PAGE = (Path(__file__).parents[1] / "docs" / "onnx.md").read_text()
TRANSLATED = [case for case in CASES if case.name in TRANSLATIONS]
translated = pytest.mark.parametrize("case", TRANSLATED, ids=str)


@pytest.fixture(scope="module", autouse=True)
def _one_registry():
    """The exporter would parse all its own translations again for each model, which is half of a small export."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(functools.cache(ONNXRegistry.from_torchlib)))
        yield


class Exported:
    """`function(**example)` in onnxruntime. The axes that have another size in `other` are dynamic."""

    def __init__(self, function, example, other=None, **options):
        self.function = function

        class Model(torch.nn.Module):
            def forward(_, inputs):
                remaining = iter(inputs)
                results, self.structure = tree_flatten(function(**map_tensors(lambda _: next(remaining), example)))
                return results

        shapes = [
            {axis: torch.export.Dim.DYNAMIC for axis in range(one.ndim) if one.shape[axis] != two.shape[axis]}
            for one, two in zip(tensors(example), tensors(other or example), strict=True)
        ]
        self.model = torch.onnx.export(
            Model().eval(),
            ([tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors(example)],),
            dynamo=True,
            dynamic_shapes=(shapes,) if other else None,
            custom_translation_table=boxwood.onnx_translations(),
            verbose=False,
            **options,
        ).model_proto
        onnx.checker.check_model(self.model, full_check=True)
        assert {node.domain for node in self.model.graph.node} == {""}
        assert not self.model.functions

    @functools.cached_property
    def session(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])

    def __call__(self, **arguments):
        inputs = zip(self.session.get_inputs(), tensors(arguments), strict=True)
        results = self.session.run(None, {entry.name: tensor.detach().numpy() for entry, tensor in inputs})
        return tree_unflatten(map(torch.from_numpy, results), self.structure)

    def both(self, **arguments):
        """onnxruntime's results and boxwood's."""
        with torch.no_grad():
            return self(**arguments), self.function(**arguments)


def assert_agrees(actual, expected, what):
    """NaN in the same places, and elsewhere as near to boxwood's result as that must be to the truth."""
    assert actual.dtype == expected.dtype, what
    assert torch.equal(actual.isnan(), expected.isnan()), what
    truth = expected.double() if expected.is_floating_point() else expected
    assert_accurate(actual.nan_to_num(), truth.nan_to_num(), what=what)


def assert_all_agree(model, **arguments):
    actual, expected = model.both(**arguments)
    for name in expected:
        assert_agrees(actual[name], expected[name], str(name))


def export_error(function, example, other=None, **options):
    with pytest.raises(torch.onnx.OnnxExporterError) as caught:
        Exported(function, example, other, **options)
    return str(caught.value)


# Every operator, from its contract case


@functools.cache
def typical_model(name):
    (case,) = (case for case in CASES if case.name == name)
    return Exported(case.function, case.typical(1), case.typical(2))


@translated
@pytest.mark.parametrize("step", [0, 2])
def test_other_sizes_than_at_export(case, step):
    arguments = case.typical(step)
    Oracle(case, arguments).check_outputs(tensors(typical_model(case.name)(**arguments)))


@translated
def test_empty_input(case):
    typical = case.typical(0)

    def fits(changes):
        inputs = zip(typical_model(case.name).session.get_inputs(), tensors(typical | changes), strict=True)
        sides = [pair for entry, tensor in inputs for pair in zip(entry.shape, tensor.shape, strict=True)]
        return all(isinstance(exported, str) or exported == side for exported, side in sides)

    # A model's settings, its number of inputs and the axes that the typical sizes do not vary are fixed.
    feasible = [
        (changes, shapes)
        for changes, shapes in case.empty.values()
        if all(tensors(new) and tree_flatten(new)[1] == tree_flatten(typical[name])[1] for name, new in changes.items())
        and fits(changes)
    ]
    assert feasible
    for changes, shapes in feasible:
        assert [result.shape for result in tensors(typical_model(case.name)(**typical | changes))] == shapes


def test_dtypes():
    calls = []
    for case in TRANSLATED:
        half = cast(case.typical(0), torch.float16)
        double = cast(case.typical(0), torch.float64)
        calls += [(case, half), (case, double)]
        if case.features:
            calls.append((case, double | {case.features: half[case.features]}))
    arguments = {"calls": [arguments for _, arguments in calls]}

    def function(calls, cases=tuple(case for case, _ in calls)):
        return [case.function(**arguments) for case, arguments in zip(cases, calls, strict=True)]

    for call, results in zip(calls, Exported(function, arguments, optimize=False)(**arguments), strict=True):
        Oracle(*call).check_outputs(tensors(results), str(call[0]))


# NMS

# The float32 nearest to k / 10 is above it, equal to it or below it, so an IoU of k / 10 drops a box or does not.
KEPT_AT_TENTHS = {1: [0], 3: [0], 5: [0, 1], 7: [0, 1]}


def suppressed(boxes, scores, idxs, fine_boxes, fine_scores):
    return {threshold: ops.nms(boxes, scores, threshold) for threshold in [0.0, 0.1, 0.3, 0.5, 0.7, 7.0]} | {
        "labels": ops.batched_nms(boxes, scores, idxs, 1 / 3),
        "float labels": ops.batched_nms(boxes, scores, idxs.float(), 0.5, 0.3, 5),
        "half scores": ops.nms(boxes, fine_scores.half(), 1.0, 0.3),
        "no output": ops.batched_nms(boxes, scores, idxs, 0.5, max_output=0),
        "no score passes": ops.batched_nms(boxes, scores, idxs, 0.5, math.inf),
        "dynamic limit": ops.batched_nms(boxes, scores, idxs, 0.5, max_output=boxes.shape[0] // 3),
        "float64 scores": ops.nms(boxes, fine_scores, 0.5),
        "negative": ops.batched_nms(boxes, scores, idxs, -0.1),
        "float64 boxes": ops.nms(fine_boxes, scores, 0.1),
    }


def candidates(boxes, scores=None, idxs=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    scores = torch.ones(len(boxes)) if scores is None else torch.as_tensor(scores)
    return {
        "boxes": boxes,
        "scores": scores,
        "idxs": torch.zeros(len(boxes), dtype=torch.int64) if idxs is None else torch.as_tensor(idxs),
        "fine_boxes": boxes.double(),
        "fine_scores": scores.double() + 1e-12 * torch.arange(len(boxes), dtype=torch.float64),
    }


@pytest.fixture(scope="module")
def nms_model():
    return Exported(suppressed, candidates(nms.clustered(20)), candidates(nms.clustered(30)), optimize=False)


@pytest.mark.parametrize("scene", ["few", "crowded", "huge", "vanishing areas", "lattice", "degenerate"])
def test_nms_with_tied_scores_and_odd_boxes(nms_model, scene):
    boxes = nms.SCENES[scene]()
    levels = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.3, 0.3001, 0.9, -2.0])
    scores, idxs = levels[torch.randint(len(levels), (len(boxes),))], torch.randint(-2, 3, (len(boxes),)) * 2**40
    actual, expected = nms_model.both(**candidates(boxes, scores, idxs))
    for name in expected.keys() - {"negative", "float64 boxes"}:
        assert_identical(actual[name], expected[name], name)


@pytest.mark.parametrize("count", [0, 1])
def test_nms_of_hardly_any_boxes(nms_model, count):
    assert_all_agree(nms_model, **candidates(nms.clustered(count)))


@pytest.mark.parametrize("k", KEPT_AT_TENTHS)
def test_iou_equal_to_the_threshold(nms_model, k):
    kept = nms_model(**candidates([[0, 0, 10, 1], [0, 0, k, 1]]))[k / 10]
    assert kept.tolist() == KEPT_AT_TENTHS[k]


def test_labels_are_compared_exactly(nms_model):
    arguments = candidates([[-40, -40, 6, 6]] * 3 + [[0, 0, 1e9, 1e9]], idxs=[2**60, 2**60 + 1, 2**60, 0])
    assert nms_model(**arguments)["labels"].tolist() == [0, 1, 3]


def test_inverted_boxes_are_not_turned_upright(nms_model):
    assert nms_model(**candidates([[0, 0, 4, 4], [4, 4, 0, 0], [4, 0, 0, 4]]))[0.5].tolist() == [0, 1, 2]


def test_negative_threshold_keeps_one_box_of_each_label(nms_model):
    actual, expected = nms_model.both(**candidates(nms.clustered(50), torch.rand(50), torch.arange(50) % 4))
    assert len(expected["negative"]) == 4
    assert_identical(actual["negative"], expected["negative"])
    actual, expected = nms_model.both(**candidates([[1, 1, 1, 1], [2, 2, 2, 2]]))
    assert (actual["negative"].tolist(), expected["negative"].tolist()) == ([0], [0, 1])


def test_float64_boxes_have_a_float32_iou(nms_model):
    actual, expected = nms_model.both(**candidates([[0, 0, 10, 1], [0, 0, 1, 1]]))
    assert (actual["float64 boxes"].tolist(), expected["float64 boxes"].tolist()) == ([0], [0, 1])


# RoI operators

PYRAMID = ops.MultiScaleRoIAlign(["a", "b", "c"], 2, 2, spatial_scales=[1, 1 / 4, 1 / 8], canonical_scale=16)


def pooled(input, boxes):
    pyramid = {"a": input, "b": input[:, :, ::4, ::4], "c": input[:, :, ::8, ::8]}
    maxima, argmax = torch.ops.boxwood.roi_pool_with_argmax(input, boxes, (7, 2), 0.5)
    return {
        "roi_align": ops.RoIAlign((3, 2), 0.5, -1)(input, boxes),
        "aligned": ops.roi_align(input, boxes, 2, 0.5, -1, aligned=True),
        "two samples": ops.roi_align(input, boxes, 2, 0.5, 2, aligned=True),
        "ps_roi_align": ops.ps_roi_align(input, boxes, (2, 4), 0.5),
        "ps_roi_align, two samples": ops.PSRoIAlign((4, 2), 0.5, 2)(input, boxes),
        "ps_roi_align, seven bins": ops.ps_roi_align(input[:, :7], boxes, (1, 7), 0.5, 1),
        "ps_roi_pool": ops.PSRoIPool((2, 4), 0.5)(input, boxes),
        "roi_pool": ops.RoIPool((7, 2), 0.5)(input, boxes),
        "float64 roi_pool": ops.roi_pool(input.double(), boxes, (7, 2), 0.5),
        "float64 boxes": ops.roi_pool(input, boxes.double(), (7, 2), 0.5),
        "maxima": maxima,
        "argmax": argmax,
        "pyramid": PYRAMID(pyramid, boxes, []),
    }


def scene(batch=2, height=12, width=14, count=40):
    arguments = roi_align.scene(batch, 8, height, width, count, 12)
    return {"input": arguments["input"], "boxes": arguments["boxes"]}


@pytest.fixture(scope="module")
def roi_model():
    return Exported(pooled, scene(height=20, width=22), scene(3, 30, 33, 50), optimize=False)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [0, 3, 2, 1, 4], [0, 1, 4, 3, 2], [0, 3, 4, 1, 2], [0, 1, 2, 1, 2]])
def test_upright_inverted_and_flat_rois(roi_model, order):
    """Whole coordinates put corners on halves, and samples on the very edge of the map."""
    arguments = scene(count=200)
    actual, expected = roi_model.both(input=arguments["input"], boxes=arguments["boxes"].round()[:, order])
    # Sevenths are rounded, which is the subject of the next test.
    for name in expected.keys() - {"ps_roi_align, seven bins"}:
        assert_agrees(actual[name], expected[name], name)


def test_position_sensitive_sample_at_the_edge_may_fall_on_either_side(roi_model):
    """The middle bin of each box has its one sample at x = 14, the map's width, but for rounding."""
    halves = torch.arange(1.0, 100)[:, None]
    boxes = torch.tensor([0, 29, 2, 29, 6]) + halves * torch.tensor([0, -1, 0, 1, 0])
    results = roi_model.both(input=torch.ones(1, 8, 12, 14), boxes=boxes)
    actual, expected = (result["ps_roi_align, seven bins"].flatten(1).round() for result in results)
    assert (actual != expected).any(0).nonzero().tolist() == [[3]]


def test_first_of_equal_maxima(roi_model):
    arguments = scene()
    actual, expected = roi_model.both(input=arguments["input"].round(), boxes=arguments["boxes"])
    assert_identical(actual["argmax"], expected["argmax"])


def test_bins_keep_their_number_of_samples(roi_model):
    """Bins of about two pixels, whose edges round so that they seem a little longer or shorter."""
    starts = 12 * torch.rand(300, 2)
    boxes = torch.cat([torch.zeros(300, 1), starts, starts + torch.tensor([16, 8])], 1)
    actual, expected = roi_model.both(input=scene()["input"], boxes=boxes)
    assert_agrees(actual["ps_roi_align"], expected["ps_roi_align"], "ps_roi_align")


def test_levels_change_at_the_same_area(roi_model):
    """Sides at every float32 around 4 and 8, where a box leaves the first and the second of these maps."""
    sides = torch.cat([(torch.tensor(side).view(torch.int32) + torch.arange(-40, 9).int()) for side in (4.0, 8.0)])
    boxes = torch.nn.functional.pad(sides.view(torch.float32)[:, None].expand(-1, 2), (3, 0))
    actual, expected = roi_model.both(input=scene()["input"], boxes=boxes)
    assert_agrees(actual["pyramid"], expected["pyramid"], "pyramid")


@pytest.mark.parametrize(
    ("column", "value"), [(0, -1), (0, 2), (0, math.nan), (1, math.nan), (2, -math.inf), (3, math.inf), (4, 2.0**30)]
)
def test_bad_row_is_nan(roi_model, column, value):
    arguments = scene(count=3)
    good = roi_model(**arguments)
    arguments["boxes"][1, column] = value
    for name, result in roi_model(**arguments).items():
        assert (result[1] == -1 if name == "argmax" else result[1].isnan()).all(), name
        assert_identical(result[::2], good[name][::2], name)


def test_pixel_that_is_not_finite_spreads_to_bins_that_give_it_no_weight(roi_model):
    input = torch.ones(1, 8, 12, 14)
    input[:, :, 0, 0] = math.inf
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 100, 100, 120, 120]]))
    assert (expected["roi_align"] == 0).all()
    assert actual["roi_align"].isnan().all()
    input[:, :, 3, 4] = math.nan
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 0, 2, 8, 6]]))
    assert (expected["ps_roi_pool"] == 1).all()
    assert actual["ps_roi_pool"].isnan().any()


def test_maximum_of_pixels_that_are_not_finite(roi_model):
    boxes = torch.tensor([[0.0, 0, 0, 6, 12]])
    actual, expected = roi_model.both(input=torch.full((1, 8, 12, 14), -math.inf), boxes=boxes)
    assert (expected["roi_pool"] == -math.inf).all()
    assert (actual["roi_pool"] == torch.finfo().min).all()
    assert_identical(actual["float64 roi_pool"], expected["float64 roi_pool"])
    input = torch.ones(1, 8, 12, 14)
    input[..., 1::2] = math.nan
    actual, expected = roi_model.both(input=input, boxes=boxes)
    assert (expected["roi_pool"] == 1).all()
    assert actual["roi_pool"].isnan().any()
    assert_identical(actual["float64 roi_pool"], expected["float64 roi_pool"])


def test_roi_pool_has_float32_edges(roi_model):
    """A side of 29 in 7 bins."""
    input = torch.arange(40.0)[:, None].expand(1, 8, 40, 14).contiguous()
    actual, expected = roi_model.both(input=input, boxes=torch.tensor([[0.0, 0, 0, 6, 56]]))
    assert not torch.equal(expected["float64 boxes"], expected["roi_pool"])
    assert_identical(actual["float64 boxes"], expected["roi_pool"])


def test_adaptive_samples_of_a_huge_box_are_not_bounded_by_the_map():
    arguments = roi_align.CASE.typical(0) | {"boxes": torch.tensor([[0, 0, 0, 1e9, 1e9]])}
    assert ops.roi_align(**arguments).isfinite().all()
    with pytest.raises(Exception, match="while running RoiAlign"):
        typical_model("roi_align")(**arguments)


def test_lists_of_boxes_and_features_that_require_grad():
    def function(input, boxes):
        return {
            "roi_pool": ops.roi_pool(input, boxes, 3),
            "bfloat16": ops.roi_pool(input.bfloat16(), boxes[:1], 3).float(),
            "empty list": ops.roi_align(input, [], 3),
        }

    def listed(*counts):
        boxes = [scene(count=count)["boxes"][:, 1:].long() for count in counts]
        return {"input": scene()["input"].bfloat16().float().requires_grad_(), "boxes": boxes}

    model = Exported(function, listed(4, 5), listed(6, 7))
    assert "TopK" not in {node.op_type for node in model.model.graph.node}, "the argmax is computed but never read"
    for counts in [(9, 2), (0, 3), (0, 0)]:
        assert_all_agree(model, **listed(*counts))


# Deformable convolution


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


# Deformable attention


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


# Refusals and the page


def test_size_that_must_be_fixed():
    def function(input, boxes):
        return ops.roi_align(input, boxes, input.shape[2])

    assert "output_size: expected sizes that are fixed at export" in export_error(function, scene(), scene(height=20))


@pytest.mark.parametrize(
    ("name", "arguments", "argument"),
    [
        ("nms", (None, None, math.nan, None, None), "iou_threshold"),
        ("batched_nms", (None, None, None, 0.5, None, -1), "max_output"),
        ("ps_roi_align", (None, None, [2, 2], 1.0, 65_537), "sampling_ratio"),
        ("multi_scale_roi_align", ([None] * 2, None, [2, 2], [0.5], 2, False, 224.0, 4), "spatial_scales"),
    ],
)
def test_bad_settings_are_refused_before_any_node_is_made(name, arguments, argument):
    with pytest.raises(boxwood.InputError, match=argument):
        TRANSLATIONS[name](*arguments)


def test_operator_without_a_standard_form():
    def function(grad, boxes):
        return torch.ops.boxwood.roi_align_backward(grad, boxes, (1, 2, 5, 5), False, 1.0, 2, False)

    error = export_error(function, {"grad": torch.ones(3, 2, 4, 4), "boxes": torch.zeros(3, 5)})
    assert "roi_align_backward has no standard ONNX form" in error


@pytest.mark.parametrize("case", CASES, ids=str)
def test_page_says_what_the_operator_becomes(case):
    row = re.search(rf"^\|[^|]*`{case.name}`[^|]*\|(.*)", PAGE, re.MULTILINE)
    assert row, "the operator needs a row in docs/onnx.md"
    assert ("No standard form" in row[1]) == (case not in TRANSLATED)


def test_example_on_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    expected = names["Crops"]()(**names["more"])
    assert_agrees(torch.from_numpy(names["crops"]), expected, "crops")


def test_without_onnxscript_says_how_to_get_it():
    script = "import sys; sys.modules['onnxscript'] = None; import boxwood; boxwood.onnx_translations()"
    assert re.match(r"ModuleNotFoundError: .*\[onnx\]", python("-c", script, check=False).stderr.splitlines()[-1])
