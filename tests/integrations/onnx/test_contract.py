"""Every operator from its contract case, what is refused, and the docs page."""

import math
import re
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_flatten

import boxwood
from boxwood import ops
from boxwood._integrations.onnx import TRANSLATIONS
from tests.contract.case import cast, tensors
from tests.contract.cases import CASES
from tests.contract.oracle import Oracle
from tests.integrations.onnx.exported import Exported, assert_agrees, export_error, typical_model
from tests.integrations.onnx.test_roi import scene
from tests.support.processes import python

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = (DOCS / "guides" / "onnx.md").read_text("utf-8")
REFERENCE = (DOCS / "reference" / "onnx.md").read_text("utf-8")
TRANSLATED = [case for case in CASES if case.name in TRANSLATIONS]
translated = pytest.mark.parametrize("case", TRANSLATED, ids=str)


@translated
@pytest.mark.parametrize("step", [0, 2])
def test_other_sizes_than_at_export(case, step):
    arguments = case.typical(step)
    Oracle(case, arguments).check_outputs(tensors(typical_model(case.name)(**arguments)))


@translated
def test_empty_input(case):
    typical = case.typical(0)

    def fits(changes):
        inputs = list(zip(typical_model(case.name).session.get_inputs(), tensors(typical | changes), strict=True))
        if any(len(entry.shape) != tensor.ndim for entry, tensor in inputs):
            return False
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
    row = re.search(rf"^\|[^|]*`{case.name}`[^|]*\|(.*)", REFERENCE, re.MULTILINE)
    assert row, "the operator needs a row in docs/reference/onnx.md"
    assert ("No standard form" in row[1]) == (case not in TRANSLATED)


def test_example_on_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], names)
    expected = names["Crops"]()(**names["more"])
    assert_agrees(torch.from_numpy(names["crops"]), expected, "crops")


def test_without_onnxscript_says_how_to_get_it():
    script = "import sys; sys.modules['onnxscript'] = None; import boxwood; boxwood.onnx_translations()"
    assert re.match(r"ModuleNotFoundError: .*\[onnx\]", python("-c", script, check=False).stderr.splitlines()[-1])
