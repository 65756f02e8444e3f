"""Every value of an operator's flags, and of its settings that are words, found without a list to keep."""

import ast
import inspect
import re

import pytest

from boxwood import InputError


def defaults(case):
    """Of the parameters that have one."""
    listed = inspect.signature(case.function).parameters.values()
    return {each.name: each.default for each in listed if each.default is not each.empty}


def choices(case):
    """By parameter, the values of those that take one of a few. The refusal of a wrong word lists the right ones."""
    found = {}
    for name, default in defaults(case).items():
        if isinstance(default, bool):
            found[name] = [False, True]
        elif isinstance(default, str):
            with pytest.raises(InputError) as refusal:
                case.function(**case.typical(0) | {name: "?"})
            found[name] = ast.literal_eval(re.search(r"one of (\[.*?\])", str(refusal.value))[1])
    return found
