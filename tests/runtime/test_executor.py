"""Which threads run the kernels: torch's or rayon's, without the GIL, and after a fork."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from boxwood import _native
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import CASES
from tests.support.accuracy import assert_identical
from tests.support.processes import PATIENCE, in_fork, python
from tests.support.settings import changed, torch_threads


def taking_turns(first):
    """Every operator, through torch and NumPy in turn. The interface picks the executor, which all operators share."""
    entries = [(case, ["torch", "numpy"][nth % 2]) for nth, case in enumerate(CASES, first)]
    return pytest.mark.parametrize(("case", "call"), entries, indirect=["call"], ids=str)


@pytest.fixture
def call(request, case):
    """A large call that runs no parallel operation of torch's own, as those hang after a fork."""
    arguments = case.large()
    if request.param == "numpy":
        return lambda: case.through_numpy(arguments)
    leaves = {name: map_tensors(lambda t: t.detach().requires_grad_(), arguments[name]) for name in case.differentiable}

    def forward_and_backward():
        outputs = tensors(case.function(**arguments | leaves))
        return outputs, torch.autograd.grad(outputs, tensors(leaves), outputs) if leaves else ()

    return forward_and_backward


@taking_turns(0)
def test_after_a_fork_and_another(call):
    with torch_threads(2):
        torch.ones(2**20).sin()
        expected = call()

        def child():
            assert_identical(call(), expected)
            in_fork(lambda: assert_identical(call(), expected))

        in_fork(child)
        assert_identical(call(), expected)


@taking_turns(1)
def test_from_several_python_threads(call):
    expected = call()
    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(call) for _ in range(3)]:
            assert_identical(future.result(), expected)


@taking_turns(0)
def test_gil_is_released(call):
    """With no forced switches, the watcher finds a binding on top of the stack only if that binding let go."""
    bindings = {id(value) for value in vars(_native).values()}
    stack, seen, finished = [], threading.Event(), threading.Event()

    def track(frame, event, function):
        if event in ("call", "c_call"):
            stack.append(id(function) in bindings and event == "c_call")
        elif stack:
            stack.pop()

    def watch():
        while not finished.is_set():
            if stack and stack[-1]:
                seen.set()
            time.sleep(1e-4)

    with changed(sys.getswitchinterval, sys.setswitchinterval, 1000), ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            with changed(sys.getprofile, sys.setprofile, track):
                # On a busy machine, many short calls can go by before the watcher gets a core.
                end = time.monotonic() + PATIENCE
                while not seen.is_set() and time.monotonic() < end:
                    call()
        finally:
            finished.set()
    assert seen.is_set()


COUNTING_THREADS = """
import os
import numpy as np

def threads_started(function, *arguments):
    before = len(os.listdir("/proc/self/task"))
    function(*arguments)
    return len(os.listdir("/proc/self/task")) - before

small = np.ones((1, 4, 8, 8), np.float32), np.float32([[0, 1, 1, 5, 5]])
large = np.ones((1, 128, 100, 100), np.float32), np.float32([[0, 1, 1, 60, 60]] * 500)
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


@linux_only
def test_numpy_runs_large_jobs_on_rayon():
    script = """
from boxwood.numpy import roi_align

assert threads_started(roi_align, *small, 2) == 0
assert threads_started(roi_align, *large, 7) == 3
assert threads_started(roi_align, *large, 7) == 0
"""
    python("-c", COUNTING_THREADS + script, RAYON_NUM_THREADS="3")


@linux_only
@pytest.mark.skipif(torch.__version__ < (2, 10), reason="this torch does not lend its threads")
def test_ops_run_large_jobs_on_torchs_threads():
    script = """
import torch
from boxwood.ops import roi_align

small, large = ([torch.from_numpy(array) for array in arrays] for arrays in (small, large))
torch.set_num_threads(1)
assert threads_started(roi_align, *large, 7) == 0
torch.set_num_threads(3)
assert threads_started(roi_align, *small, 2) == 0
assert threads_started(roi_align, *large, 7) == 2
assert threads_started(torch.neg, large[0]) == 0, "torch finds its workers already started"
"""
    python("-c", COUNTING_THREADS + script, RAYON_NUM_THREADS="5")


SHORT_OF_MEMORY = """
import os, resource, sys
import numpy as np
from boxwood.numpy import roi_align

features, rois = np.ones((1, 4, 40, 40), np.float32), np.tile(np.float32([0, 2, 2, 30, 30]), (10_000, 1))
for room in range(4 << 20, 20 << 20, 1 << 18):
    if not (child := os.fork() if sys.argv[1] == "forked" else 0):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
        try:
            roi_align(features, rois, 7)
        except MemoryError:
            pass
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        if sys.argv[1] == "forked":
            os._exit(0)
    else:
        assert os.waitpid(child, 0)[1] == 0, room
assert np.allclose(roi_align(features, rois, 7), 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("process", ["first", "forked"])
def test_threads_are_not_started_without_memory_for_them(process):
    python("-c", SHORT_OF_MEMORY, process)
