"""Fake kernels agree with the crate's declarations on which shapes are taken and what they give."""

import re

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from boxwood import InputError, ops
from boxwood._torch.operator import OPERATORS, FixedShape
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import CASES, every_case
from tests.contract.recording import registered_calls
from tests.support.layouts import channels_last

# What only the contents of a tensor can tell.
ABOUT_VALUES = re.compile("classes of scores|an image index|levels that add up|sides of 1 or more")


def near_misses(shape):
    yield from (shape[:-1], (*shape, 1), (1, *shape))
    for axis, size in enumerate(shape):
        yield from ((*shape[:axis], other, *shape[axis + 1 :]) for other in (0, size + 1, 2 * size))


def with_one_shape_changed(args):
    for tensor in tensors(args):
        for shape in near_misses(tensor.shape):
            yield map_tensors(lambda each, old=tensor, new=shape: each.new_zeros(new) if each is old else each, args)


def outcome(name, args):
    """The result, or the error."""
    try:
        return getattr(torch.ops.boxwood, name)(*args)
    except InputError as error:
        return error


def fake_outcome(name, args):
    with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
        return outcome(name, map_tensors(mode.from_tensor, args))


def test_the_cases_reach_every_operator():
    assert {name for case in CASES for name in registered_calls(case, case.typical(0))} == set(OPERATORS)


@every_case
def test_fake_kernel_refuses_just_the_shapes_that_the_real_one_does(case):
    for name, typical in registered_calls(case, case.typical(0)).items():
        refusals = 0
        for args in with_one_shape_changed(typical):
            real, fake = outcome(name, args), fake_outcome(name, args)
            is_refused = isinstance(real, InputError) and not ABOUT_VALUES.search(str(real))
            assert isinstance(fake, InputError) == is_refused, (name, [t.shape for t in tensors(args)], real, fake)
            refusals += is_refused
        assert refusals, name


def in_other_forms(args):
    """With one tensor in another dtype, or with its channels last."""
    for tensor in tensors(args):
        forms = [tensor.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.uint8)]
        for form in [*forms, channels_last(tensor)]:
            yield map_tensors(lambda each, old=tensor, new=form: new if each is old else each, args)


def described(results):
    return [(each.dtype, each.shape, each.stride()) for each in tensors(results)]


@every_case
def test_fake_results_are_those_that_are_declared(case):
    for name, typical in registered_calls(case, case.typical(0)).items():
        for args in (typical, *with_one_shape_changed(typical), *in_other_forms(typical)):
            real = outcome(name, args)
            if args is not typical and isinstance(real, InputError):
                continue
            if isinstance(OPERATORS[name], FixedShape):
                fake = fake_outcome(name, args)
            else:
                fake = OPERATORS[name].fake(args, len(tensors(real)[0]))
            assert described(fake) == described(real), (name, described(args))


class Suppress(torch.nn.Module):
    def forward(self, boxes, scores):
        return ops.nms(boxes, scores, 0.5)


@pytest.mark.parametrize("dimension", [None, torch.export.Dim.AUTO])
@pytest.mark.parametrize(("columns", "count", "blamed"), [(5, 3, "boxes"), (4, 4, "scores")])
def test_export_refuses_a_wrong_example(dimension, columns, count, blamed):
    example = torch.zeros(3, columns), torch.zeros(count)
    with pytest.raises(InputError, match=blamed):
        torch.export.export(Suppress(), example, dynamic_shapes=({0: dimension}, {0: dimension}))


def test_checking_ties_no_dynamic_sizes_together():
    sizes = {0: torch.export.Dim("boxes")}, {0: torch.export.Dim("scores")}
    program = torch.export.export(Suppress(), (torch.zeros(3, 4), torch.zeros(3)), dynamic_shapes=sizes)
    assert program.module()(torch.zeros(5, 4), torch.zeros(5)).tolist() == [0, 1, 2, 3, 4]


def test_a_size_that_depends_on_data_is_checked_when_the_program_runs():
    class Filtered(torch.nn.Module):
        def forward(self, boxes, scores):
            return ops.nms(boxes[boxes[:, 0] > 0], scores[scores > 0], 0.5)

    module = torch.export.export(Filtered(), (torch.ones(3, 4), torch.ones(3))).module()
    assert module(torch.ones(3, 4), torch.ones(3)).tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="scores"):
        module(torch.ones(3, 4), torch.tensor([1.0, 0, 1]))
