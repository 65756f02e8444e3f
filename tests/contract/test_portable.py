"""The operators run on devices that have no kernel of ours, and their exported programs in other processes."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import boxwood
from boxwood._decompositions import precision
from boxwood._torch import devices as _devices
from tests.contract.case import RoiCase, cast, map_tensors, tensors
from tests.contract.cases import CASES, cases_with, every_case
from tests.contract.oracle import Oracle
from tests.support.accuracy import assert_identical
from tests.support.calls import spying_on_kernel
from tests.support.layouts import channels_last
from tests.support.processes import python

DIFFERENTIABLE = [case for case in CASES if case.differentiable]


@contextmanager
def foreign_device(case):
    """The CPU plays such a device. An operator that has a decomposition must then not reach its kernel."""
    with mock.patch.object(_devices, "has_kernels", return_value=False), spying_on_kernel(case.name) as kernel:
        yield
    assert not (case.differentiable and kernel.called)


@every_case
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_device_without_kernels(case, layout):
    oracle = Oracle(case, map_tensors(layout, case.typical(0)))
    expected = tensors(case.function(**oracle.arguments))
    with foreign_device(case):
        oracle.check()
        outputs = tensors(case.function(**oracle.arguments))
    oracle.check_outputs(outputs)
    assert [output.stride() for output in outputs] == [output.stride() for output in expected]


@pytest.mark.parametrize(("case", "key"), [(case, key) for case in DIFFERENTIABLE for key in case.awkward], ids=str)
def test_decomposition_on_awkward_input(case, key):
    oracle = Oracle(case, cast(case.awkward[key](), torch.float64))
    with foreign_device(case):
        oracle.check()


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        assert all(tensor.dtype != torch.float64 for tensor in tensors(result)), operator
        return result


@cases_with("differentiable")
def test_device_without_float64(case, monkeypatch):
    monkeypatch.setattr(precision, "has_float64", lambda _: False)
    oracle = Oracle(case, case.typical(0))

    def call(**arguments):
        with WithoutFloat64():
            return case.function(**arguments)

    with foreign_device(case):
        oracle.check(call)


LOAD_AND_RUN = """
import gc, sys
gc.disable()  # Collections would take most of the time of loading.
import torch
from pathlib import Path
{prelude}
for path in Path(sys.argv[1]).glob("*.pt2"):
    inputs = torch.load(path.with_suffix(".in"))
    torch.save(torch.export.load(path).module()(inputs), path.with_suffix(".out"))
"""


def run_elsewhere(programs, folder, prelude):
    """`programs` maps a case to its program and inputs. Returns each one's results."""
    for case, (program, inputs) in programs.items():
        torch.export.save(program, folder / f"{case}.pt2")
        torch.save(inputs, folder / f"{case}.in")
    python("-c", LOAD_AND_RUN.format(prelude=prelude), folder)
    return {case: tensors(torch.load(folder / f"{case}.out")) for case in programs}


def test_saved_programs_load_in_a_new_process(tmp_path):
    programs = {case.name: (case.exported(), case.tensor_arguments(2)) for case in CASES}
    results = run_elsewhere(programs, tmp_path, "import boxwood.ops")
    for case in CASES:
        assert_identical(results[case.name], tensors(case.model()(programs[case.name][1])), case.name)


@cache
def decomposed(name):
    """A program that is exported for training, its inputs and their oracle. Decomposing takes seconds."""
    (case,) = (case for case in CASES if case.name == name)
    # The graph of a RoI operator has nodes for each row of bins.
    changes = {"output_size": (2, 3)} if isinstance(case, RoiCase) else {}
    oracle = Oracle(case, case.typical(0) | changes)
    inputs = {name: value for name, value in oracle.arguments.items() if tensors(value)}
    leaves = {name: map_tensors(lambda t: t.detach().requires_grad_(), inputs[name]) for name in case.differentiable}
    program = torch.export.export(case.model(**changes), (inputs | leaves,))
    return program.run_decompositions(boxwood.decompositions()), inputs, oracle


def test_decomposed_programs_run_where_boxwood_is_not_installed(tmp_path):
    programs = {case.name: decomposed(case.name)[:2] for case in DIFFERENTIABLE}
    for name, outputs in run_elsewhere(programs, tmp_path, "sys.modules['boxwood'] = None").items():
        decomposed(name)[2].check_outputs(outputs, name)


@cases_with("differentiable")
def test_decomposed_program_can_be_trained(case):
    program, inputs, oracle = decomposed(case.name)
    assert not any("boxwood" in str(node.target) for node in program.graph.nodes)
    oracle.check(lambda **arguments: program.module()({name: arguments[name] for name in inputs}))
