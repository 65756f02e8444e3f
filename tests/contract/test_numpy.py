"""`boxwood.numpy` is `boxwood.ops`, forward only, on arrays as people pass them."""

import inspect

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.contract.case import cast, tensors
from tests.contract.cases import CASE_AXIS, each_entry, every_case
from tests.contract.oracle import Oracle
from tests.support.accuracy import assert_identical
from tests.support.layouts import ARRAY_LAYOUTS
from tests.support.pairwise import pairwise
from tests.support.settings import poisoned


@every_case
def test_same_parameters_as_torch(case):
    on_tensors, on_arrays = (inspect.signature(f).parameters.values() for f in (case.function, case.numpy_function))
    assert [(p.name, p.default) for p in on_arrays] == [(p.name, p.default) for p in on_tensors]


@pairwise(case=CASE_AXIS, layout=[np.asarray, *ARRAY_LAYOUTS], dtype=[torch.float16, torch.float32, torch.float64])
def test_any_array(case, layout, dtype):
    oracle = Oracle(case, cast(case.typical(0), dtype))
    with poisoned():
        outputs = case.through_numpy(oracle.arguments, layout)
    oracle.check_outputs(outputs)


@each_entry("awkward")
def test_same_bits_as_torch(case, key):
    arguments = case.awkward[key]()
    with poisoned():
        outputs = case.through_numpy(arguments)
    assert_identical(outputs, case.function(**arguments))


@every_case
def test_nested_lists(case):
    arguments = cast(case.typical(0), torch.float64)
    Oracle(case, arguments).check_outputs(case.through_numpy(arguments, np.ndarray.tolist))


@every_case
@pytest.mark.parametrize(("kind", "scalar"), [(int, np.int64), (int, np.int32), (float, np.float32), (bool, np.bool_)])
def test_numpy_scalars_as_options(case, kind, scalar):
    arguments = case.typical(0)
    converted = tree_map_only(lambda value: type(value) is kind, scalar, arguments)
    expected = case.function(**arguments)
    assert_identical(case.function(**converted), expected)
    assert_identical(case.through_numpy(converted), expected)


@each_entry("empty")
def test_empty_input(case, key):
    arguments = case.typical(0) | case.empty[key][0]
    assert_identical(case.through_numpy(arguments), tensors(case.function(**arguments)))
