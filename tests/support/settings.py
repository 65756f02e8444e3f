"""Process-wide settings, most of them changed for the length of a `with` block."""

import random
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

import boxwood
from boxwood import _native
from boxwood._torch.cuda import TorchHost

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


def on_threads(threads, call):
    """The result of `call`, with its work cut into the tasks that so many threads would get."""
    results = []
    _native.time_tasks(lambda: results.append(call()), threads)
    return results[0]


def repeatable():
    """A GPU then sums gradients in fixed point, and not with float atomics, whose last bits vary from run to run."""
    return changed(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, "warn")


def float_atomics():
    """Keeps boxwood's GPU kernels on their default backward pass, even while `poisoned`."""
    return mock.patch.object(TorchHost, "deterministic", return_value=False)


@contextmanager
def poisoned():
    """Uninitialised tensors and arrays start as NaN or a marker, so that an unwritten element shows.

    torch does that only in deterministic mode, so this is also `repeatable`.
    """
    empty = np.empty

    def poisoned_empty(*args, **kwargs):
        array = empty(*args, **kwargs)
        array.fill(np.nan if array.dtype.kind == "f" else 127)
        return array

    with repeatable(), mock.patch.object(np, "empty", poisoned_empty):
        yield
