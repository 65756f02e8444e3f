"""Alone in a process, the library does what the Python package's operators do."""

import traceback

import pytest
import torch

from boxwood import InputError
from tests.contract.case import tensors
from tests.contract.cases import CASES
from tests.libtorch import LIBRARY, replay
from tests.libtorch.calls import calls_of
from tests.support.processes import python


@pytest.fixture(scope="module")
def calls():
    return {case.name: calls_of(case) for case in CASES}


@pytest.fixture(scope="module")
def replayed(calls, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    torch.save(calls, folder / "calls.pt")
    result = python(replay.__file__, LIBRARY, folder / "calls.pt", folder / "outcomes.pt")
    assert result.stderr == ""
    return torch.load(folder / "outcomes.pt")


def test_every_forward_operator_has_the_same_schema_and_tags_and_is_called(calls, replayed):
    forward = {name: each for name, each in replay.definitions().items() if not name.endswith("_backward")}
    assert replayed[0] == forward
    assert {name for each in calls.values() for name, _ in each} == set(forward)


def described(results):
    return [(each.dtype, each.shape, each.stride(), bits(each)) for each in tensors(results)]


def bits(tensor):
    return tensor.new_empty(tensor.numel()).copy_(tensor.flatten()).view(torch.uint8).numpy().tobytes()


def check_message(message, error):
    """The words are the same, unless the package made a check of its own before it allocated or borrowed a tensor."""
    assert isinstance(message, str), error
    is_from_python = traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise")
    if is_from_python or "floats of 16 to 64 bits" in str(error):
        assert message.split(": expected ")[0] == str(error).split(": expected ")[0], (message, error)
    else:
        assert message == str(error)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_same_bits_dtypes_strides_and_messages(case, calls, replayed):
    refusals = 0
    for (name, args), outcome in zip(calls[case.name], replayed[1][case.name], strict=True):
        try:
            expected = getattr(torch.ops.boxwood, name)(*args)
        except InputError as error:
            if tensors(args):
                check_message(outcome, error)
            else:
                # With no tensor to tell the device, torch's dispatcher refuses before it reaches the library.
                assert outcome.startswith("There were no tensor arguments")
            refusals += 1
        else:
            assert not isinstance(outcome, str), outcome
            assert described(outcome) == described(expected), (name, args)
    assert 0 < refusals < len(calls[case.name])
