"""Runs the CPU's tests again on the stand-in device."""

import pytest


def adopt(namespace, module, without=()):
    """Adds the tests and fixtures of `module` to a test file's globals, except those that the file replaces."""
    assert set(without) <= set(vars(module))
    namespace["pytestmark"] = pytest.mark.usefixtures("host")
    for name, value in vars(module).items():
        if name not in without and getattr(value, "__module__", None) == module.__name__:
            assert namespace.setdefault(name, value) is value, name
