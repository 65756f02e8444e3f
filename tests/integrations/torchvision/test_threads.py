"""Patching and undoing are safe at any moment, from any thread."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
import torchvision

import boxwood

ORIGINAL = torchvision.ops.batched_nms.__code__


@pytest.fixture(autouse=True)
def _undone():
    yield
    boxwood.patch_torchvision().undo()


def is_patched():
    try:
        torchvision.ops.roi_pool(torch.ones(1, 1, 4, 4).bfloat16(), torch.zeros(1, 5).bfloat16(), 1)
    except RuntimeError:
        return False
    return True


def on_a_new_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_calls_get_their_own_operator_while_others_patch_and_undo():
    input, rois, finished = torch.randn(1, 4, 9, 9), torch.tensor([[0.0, 1, 1, 6, 6]]), threading.Event()

    def call(operator, expected):
        while not finished.is_set():
            torch.testing.assert_close(operator(input, rois, 2), expected)

    def toggle():
        for _ in range(100):
            with boxwood.patch_torchvision():
                assert is_patched()
                time.sleep(0.001)
            time.sleep(0.001)

    operators = [torchvision.ops.roi_pool, torchvision.ops.ps_roi_pool, torchvision.ops.roi_align]
    with ThreadPoolExecutor(5) as pool:
        callers = [pool.submit(call, operator, operator(input, rois, 2)) for operator in operators]
        try:
            list(pool.map(lambda _: toggle(), range(2)))
        finally:
            finished.set()
    assert [caller.result() for caller in callers] == [None] * 3
    assert torchvision.ops.batched_nms.__code__ is ORIGINAL
    assert not is_patched()


def test_a_block_holds_the_patch_after_an_earlier_one_of_another_thread_ends():
    first, second = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as other:
        first.enter_context(boxwood.patch_torchvision())
        other.submit(lambda: second.enter_context(boxwood.patch_torchvision())).result()
        first.close()
        assert is_patched()
        other.submit(second.close).result()
    assert not is_patched()
    assert torchvision.ops.batched_nms.__code__ is ORIGINAL


def test_a_plain_call_of_another_thread_outlasts_a_block():
    with boxwood.patch_torchvision():
        handle = on_a_new_thread(boxwood.patch_torchvision)
    assert is_patched()
    on_a_new_thread(handle.undo)
    assert not is_patched()


def test_a_block_may_begin_and_end_on_other_threads_than_its_call():
    handle = boxwood.patch_torchvision()
    on_a_new_thread(handle.__enter__)
    assert is_patched()
    handle.__exit__(None, None, None)
    assert not is_patched()
