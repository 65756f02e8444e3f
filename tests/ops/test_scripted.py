"""Functions and modules under TorchScript, on the versions of torch that have it."""

import io

import pytest
import torch

from boxwood import ops
from tests.contract.cases import CASES, cases_with
from tests.contract.cases.roi_align import roi_inputs
from tests.contract.oracle import evaluate
from tests.ops.nms.test_variants import Variants, variant_inputs
from tests.ops.test_modules import both_passes
from tests.support.accuracy import assert_identical
from tests.support.modules import every_module


@cases_with("is_scriptable")
def test_function(case):
    arguments = case.typical(0)
    actual, expected = (
        evaluate(function, arguments, case.differentiable)
        for function in (torch.jit.script(case.function), case.function)
    )
    assert_identical(actual, expected)


# Called from Python, TorchScript cannot tell which member of a union an empty list is. The next test has that case.
@pytest.mark.parametrize(
    ("case", "key"),
    [
        (case, key)
        for case in CASES
        if case.is_scriptable
        for key, (changes, _) in case.empty.items()
        if changes.get("boxes") != []
    ],
    ids=str,
)
def test_empty_input(case, key):
    arguments = case.typical(0) | case.empty[key][0]
    assert_identical(torch.jit.script(case.function)(**arguments), case.function(**arguments))


def test_variants_of_nms():
    inputs = variant_inputs()
    assert_identical(torch.jit.script(Variants())(*inputs), Variants()(*inputs))


def test_empty_list_of_boxes():
    def pool(input: torch.Tensor, boxes: list[torch.Tensor]):
        return ops.roi_align(input, boxes, 2), ops.multi_scale_roi_align([input], boxes, 2, [1.0])

    input, _ = roi_inputs(0)
    assert_identical(torch.jit.script(pool)(input, []), pool(input, []))


@every_module
def test_module_saved_and_loaded(build, draw):
    module, file = build(), io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    file.seek(0)
    loaded = torch.jit.load(file)
    for inputs in map(draw, range(3)):
        assert_identical(both_passes(loaded, inputs), both_passes(module, inputs))


def test_call_from_scripted_code_with_each_form_of_size():
    def pool(input: torch.Tensor, boxes: list[torch.Tensor]):
        return ops.roi_align(input, boxes, 2), ops.roi_pool(input, boxes, (2, 3)), ops.ps_roi_pool(input, boxes, [3, 2])

    inputs = roi_inputs(0)
    assert_identical(torch.jit.script(pool)(*inputs), pool(*inputs))


def test_bad_input_names_the_argument():
    with pytest.raises(RuntimeError, match="output_size"):
        torch.jit.script(ops.roi_align)(*roi_inputs(0), 0)
