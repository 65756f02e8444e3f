"""Loads the stand-in driver, and steers and watches it."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint64
from functools import cache, partial
from typing import NamedTuple

from tests.cuda import build
from tests.support.settings import changed


class Fault(AssertionError):
    """The driver was misused, or a kernel did something undefined. No test of an expected error catches this."""


class Call(NamedTuple):
    """A call of the driver. Launches have the fields from `kernel` on, and the clearing of memory has `sectors`.

    Accesses are those to global memory. Instructions are counted once for each warp.
    """

    name: str
    device: int
    stream: int
    kernel: str | None = None
    loads: int = 0
    stores: int = 0
    atomics: int = 0
    sectors: int = 0
    distinct_bytes: int = 0
    instructions: int = 0
    longest_block: int = 0


@cache
def driver():
    """Once this is loaded, boxwood finds it by its soname."""
    library = ctypes.CDLL(str(build.library()))
    assert hasattr(ctypes.CDLL(build.NAME), "standin_version"), (
        "Another CUDA driver is loaded. Set LD_LIBRARY_PATH to what `python -m tests.cuda.build` prints."
    )
    library.standin_take_calls.restype = library.standin_take_faults.restype = ctypes.c_char_p
    return library


def raise_faults():
    if faults := driver().standin_take_faults():
        raise Fault(faults.decode().strip())


def call(name, *arguments):
    status = getattr(driver(), name)(*(c_uint64(value) if isinstance(value, int) else value for value in arguments))
    raise_faults()
    assert status == 0, name


def get(name, *arguments):
    """Calls a function whose first parameter receives a handle or an address."""
    result = c_uint64()
    call(name, byref(result), *arguments)
    return result.value


def setting(name, value):
    """Changes `version`, `capability`, `fails_compiling`, `fails_launches` or `is_reversed` for a `with` block."""
    variable = c_int.in_dll(driver(), f"standin_{name}")
    return changed(lambda: variable.value, partial(setattr, variable, "value"), value)


def primary_context(ordinal):
    call("cuInit", 0)
    return get("cuDevicePrimaryCtxRetain", ordinal)


def current_context(context):
    return changed(partial(get, "cuCtxGetCurrent"), partial(call, "cuCtxSetCurrent"), context)


@contextmanager
def recorded():
    """A list that holds the block's calls once the block has ended."""
    calls = []
    driver().standin_take_calls()
    yield calls
    for line in driver().standin_take_calls().decode().strip().splitlines():
        calls.append(Call(*(int(word) if word.isdigit() else None if word == "-" else word for word in line.split())))
