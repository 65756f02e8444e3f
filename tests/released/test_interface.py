"""Every call that a release took still means the same. `tests/rust/released/` holds the crate to that."""

import inspect
import re
from importlib import import_module
from operator import attrgetter

import pytest
import torch

import boxwood
from boxwood import __main__ as command_line
from tests.released.record import FOLDER, interface, parameters

# The record of 0.1.0 has no `*` before these.
FIRST_KEYWORD_ONLY = {"boxwood.patch_torchvision": "cuda=", "boxwood.ops.MultiScaleRoIAlign": "canonical_scale="}

LINES = sorted({line for path in FOLDER.glob("*/interface.txt") for line in path.read_text().splitlines()})
SCHEMAS = [line for line in LINES if line.startswith("boxwood::")]
COMMANDS = [line for line in LINES if line.startswith("$ ")]
NAMES = [line for line in LINES if line not in SCHEMAS + COMMANDS]


def signature(words):
    return inspect.signature(eval(f"lambda {', '.join(words)}: None"))


def released_calls(old):
    """With only what is required and with everything, and with each number of arguments given by position."""
    everything = list(old.parameters.values())
    for given in ([each for each in everything if each.default is each.empty], everything):
        names = [each.name for each in given]
        for count in range(1 + sum(each.kind is not each.KEYWORD_ONLY for each in given)):
            yield names[:count], {name: name for name in names[count:]}


def assert_takes_released_calls(new, old):
    for args, keywords in released_calls(old):
        then, now = old.bind(*args, **keywords), new.bind(*args, **keywords)
        then.apply_defaults()
        now.apply_defaults()
        assert {name: now.arguments.get(name, "is gone") for name in then.arguments} == then.arguments


def is_compatible(new, old):
    return torch._C.parse_schema(new).is_backward_compatible_with(torch._C.parse_schema(old))


def test_this_version_has_a_record():
    assert (FOLDER / boxwood.__version__).is_dir(), "run `python -m tests.released.record`"


def test_a_new_record_would_leave_out_nothing_that_was_released():
    def subjects(lines):
        return {line if line.startswith("$ ") else re.split("[ (]", line)[0] for line in lines}

    assert subjects(LINES) <= subjects(interface())


@pytest.mark.parametrize("line", NAMES, ids=lambda line: line.split()[0])
def test_public_name_takes_its_released_calls(line):
    name, *words = re.split(r"(?<!,) ", line)
    module, attribute, rest = re.fullmatch(r"(boxwood(?:\.numpy|\.ops)?)\.(\w+)(.*)", name).groups()
    assert attribute in import_module(module).__all__
    value = attrgetter(attribute + rest)(import_module(module))
    if name in FIRST_KEYWORD_ONLY and "*" not in words:
        words.insert(next(nth for nth, word in enumerate(words) if word.startswith(FIRST_KEYWORD_ONLY[name])), "*")
    if words or inspect.isfunction(value):
        assert_takes_released_calls(inspect.signature(value), signature(words))


@pytest.mark.parametrize("released", SCHEMAS, ids=lambda line: line.split("(")[0])
def test_schema_is_backward_compatible(released):
    operator = getattr(torch.ops.boxwood, released.split("(")[0].removeprefix("boxwood::"))
    assert is_compatible(str(operator.default._schema), released)


@pytest.mark.parametrize("line", COMMANDS)
def test_command_is_still_understood(line):
    assert command_line._parser().parse_args(line.split()[2:]).command == line.split()[2]


@pytest.mark.parametrize(
    "changed",
    [
        lambda a, b=1, *, c=2, required: None,
        lambda a, required, b=1, *, c=2: None,
        lambda a, inserted=0, b=1, *, c=2: None,
        lambda a, b=3, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda renamed, b=1, *, c=2: None,
        lambda a, b=1: None,
    ],
)
def test_a_break_in_a_signature_is_noticed(changed):
    old = signature(parameters(lambda a, b=1, *, c=2: None))
    assert_takes_released_calls(inspect.signature(lambda a, b=1, c=2, optional=None: None), old)
    with pytest.raises((TypeError, AssertionError)):
        assert_takes_released_calls(inspect.signature(changed), old)


@pytest.mark.parametrize(
    "changed",
    [
        "f(Tensor a, float b, int required) -> Tensor",
        "f(Tensor a, int b) -> Tensor",
        "f(Tensor a, float renamed) -> Tensor",
        "f(Tensor a) -> Tensor",
        "f(Tensor a, float b) -> (Tensor, Tensor)",
    ],
)
def test_a_break_in_a_schema_is_noticed(changed):
    old = "f(Tensor a, float b) -> Tensor"
    assert is_compatible("f(Tensor a, float b, int optional=0) -> Tensor", old)
    assert not is_compatible(changed, old)
