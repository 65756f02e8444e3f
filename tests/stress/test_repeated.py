"""Memory stays flat over 100,000 calls of each operator."""

import mmap
from contextlib import suppress
from pathlib import Path

import pytest

import boxwood
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import every_case
from tests.support.on_host import CALLS

# Ten bytes a call would pass this.
ALLOWED_GROWTH = 1_000_000


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def assert_flat(call):
    for nth in range(5_000):
        call(nth)
    before = resident_bytes()
    for nth in range(100_000):
        call(nth)
    assert resident_bytes() - before < ALLOWED_GROWTH


@every_case
def test_memory_stays_flat(case):
    arguments = case.typical(0)
    arrays = map_tensors(lambda tensor: tensor.numpy(), arguments)
    refused = arguments | {name: values[0] for name, values in list(case.bad.items())[:1]}
    for tensor in tensors([arguments[name] for name in case.differentiable]):
        tensor.requires_grad_()

    def call(nth):
        output = tensors(case.function(**arguments))[0]
        if nth % 4 == 0:
            case.numpy_function(**arrays)
            with suppress(boxwood.InputError):
                case.function(**refused)
            if case.differentiable:
                output.sum().backward()

    assert_flat(call)


@pytest.mark.parametrize(("function", "draw"), CALLS.values(), ids=list(CALLS))
def test_memory_stays_flat_with_runs_and_detections(function, draw):
    arguments = draw()
    arrays = map_tensors(lambda tensor: tensor.numpy(), arguments)
    assert_flat(lambda nth: function(**arrays if nth % 4 else arguments))
