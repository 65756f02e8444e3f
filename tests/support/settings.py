"""Process-wide settings, most of them changed for the length of a `with` block."""

import random
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

import boxwood
from boxwood import _native

SIMD_LEVELS = _native.simd_levels()


def reseed(seed):
    """Tests draw on the CPU. `torch.manual_seed` would also seed each kind of GPU, which takes milliseconds."""
    random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def changed(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def simd_level(name):
    return changed(boxwood.simd_level, _native.set_simd_level, name)


def torch_threads(count):
    return changed(torch.get_num_threads, torch.set_num_threads, count)


@contextmanager
def poisoned():
    """Uninitialised tensors and arrays start as NaN or a marker, so that an unwritten element shows."""
    empty = np.empty

    def poisoned_empty(*args, **kwargs):
        array = empty(*args, **kwargs)
        array.fill(np.nan if array.dtype.kind == "f" else 127)
        return array

    with (
        changed(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, "warn"),
        mock.patch.object(np, "empty", poisoned_empty),
    ):
        yield
