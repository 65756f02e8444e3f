"""Results and gradients are right in every dtype and layout, at every SIMD level, and repeatable."""

import itertools
import os

import pytest
import torch

from tests.contract.case import cast, float_names, has_images, map_tensors, moved, tensors
from tests.contract.cases import CASE_AXIS, cases_with, each_entry, each_layout, every_case
from tests.contract.oracle import Oracle, evaluate, laid_out
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.layouts import TENSOR_LAYOUTS, channels_last, wild_unit_strides
from tests.support.pairwise import pairwise
from tests.support.settings import SIMD_LEVELS, poisoned, reseed, simd_level, torch_threads
from tests.support.stand_in import also_on_stand_in


def drawn(make, seed):
    reseed(seed)
    return make()


@each_entry("awkward", needing="peer")
def test_reference_agrees_with_peer(case, key):
    arguments = drawn(case.awkward[key], key.encode()[0])
    if case.features or case.result_dtype:
        arguments = cast(arguments, torch.float64)
    ours, theirs = (tensors(evaluate(f, arguments, case.differentiable)) for f in (case.reference, case.peer))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_accurate(actual, expected)


@each_entry("awkward")
@pytest.mark.parametrize("seed", range(int(os.environ.get("BOXWOOD_TEST_SEEDS", 4))))
def test_awkward_input(case, key, seed, device):
    oracle = Oracle(case, moved(case.awkward_draw(key, seed), device))
    for level in SIMD_LEVELS if device == "cpu" else SIMD_LEVELS[:1]:
        with simd_level(level):
            oracle.check(note=level)
            if case.features and has_images(oracle.arguments):
                oracle.check(laid_out(case.function, channels_last), f"{level}, channels last", layout=channels_last)


@also_on_stand_in
@every_case
@pytest.mark.parametrize(("dtype", "other"), list(itertools.product(FLOATS, FLOATS)), ids=str)
def test_dtypes_mix_freely(case, arguments, dtype, other):
    """Each argument in turn is the odd one. With equal dtypes, every turn would be the same call."""
    for name in float_names(arguments)[: 1 if dtype == other else None]:
        Oracle(case, cast(arguments, other) | {name: cast(arguments[name], dtype)}).check(note=name)


@also_on_stand_in
@cases_with("may_be_integer")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integer_boxes(case, arguments, dtype):
    for name in case.may_be_integer:
        whole = map_tensors(lambda tensor: tensor.clamp(0, 127).to(dtype), arguments[name])
        expected = case.function(**arguments | {name: map_tensors(torch.Tensor.float, whole)})
        assert_identical(case.function(**arguments | {name: whole}), expected)


@also_on_stand_in
@pairwise(case=CASE_AXIS, layout=TENSOR_LAYOUTS, dtype=FLOATS)
def test_any_strides(case, arguments, layout, dtype):
    oracle = Oracle(case, cast(arguments, dtype))
    oracle.check(layout=layout, note="with the incoming gradient laid out")
    oracle.check(laid_out(case.function, layout), "with the arguments laid out")


@also_on_stand_in
@every_case
def test_broadcast_arguments(case, arguments):
    for name in float_names(arguments):
        repeated = map_tensors(lambda tensor: tensor[:1].expand_as(tensor), arguments[name])
        Oracle(case, arguments | {name: repeated}).check(note=name)


@each_entry("awkward")
def test_strides_of_unit_axes_are_ignored(case, key, device):
    arguments = moved(case.awkward[key](), device)
    with poisoned():
        assert_identical(laid_out(case.function, wild_unit_strides)(**arguments), case.function(**arguments))


@also_on_stand_in
@cases_with("features")
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_result_and_gradient_take_the_layout_of_the_features(case, arguments, memory_format):
    if memory_format == torch.channels_last:
        arguments[case.features] = map_tensors(channels_last, arguments[case.features])
    for tensor in tensors(evaluate(case.function, arguments, [case.features])):
        assert tensor.is_contiguous(memory_format=memory_format if tensor.ndim == 4 else torch.contiguous_format)


@also_on_stand_in
@every_case
def test_arguments_are_left_alone(case, arguments):
    before = map_tensors(torch.clone, arguments)
    evaluate(case.function, arguments, case.differentiable)
    assert_identical(tensors(arguments), tensors(before))


@also_on_stand_in
@each_entry("empty")
def test_empty_input(case, key, arguments, device):
    changes, shapes = case.empty[key]
    outputs, gradients = evaluate(case.function, arguments | moved(changes, device), case.differentiable)
    assert [output.shape for output in outputs] == shapes
    assert [output.dtype for output in outputs] == [output.dtype for output in tensors(case.function(**arguments))]
    assert not any(gradient.any() for gradient in gradients)


@each_layout()
def test_same_bits_on_every_run_and_thread_count(case, layout):
    arguments = map_tensors(layout, case.large())
    expected = evaluate(case.function, arguments, case.differentiable)
    for count in (1, 2, 5):
        with torch_threads(count):
            assert_identical(evaluate(case.function, arguments, case.differentiable), expected, f"{count} threads")
    assert_identical(case.through_numpy(arguments), expected[0], "on rayon")


@also_on_stand_in
@every_case
def test_an_empty_vector_is_a_table_with_no_rows(case):
    def as_people_write_it(tensor):
        return torch.tensor([]) if tensor.ndim == 2 and not len(tensor) else tensor

    for changes, _ in case.empty.values():
        arguments = case.typical(0) | changes
        assert_identical(case.function(**map_tensors(as_people_write_it, arguments)), case.function(**arguments))
