"""Checks of the library that need a process without the Python package. Usage: python without_package.py LIBRARY"""

import ctypes
import os
import sys
from contextlib import suppress

import pytest
import torch

ops = torch.ops.boxwood
BOXES = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]])
SCORES = torch.tensor([0.5, 0.9, 0.1])
ROIS = torch.tensor([[0.0, 1, 1, 30, 30]])


def threads_are_those_of_torch():
    torch.set_num_threads(3)
    features, before = torch.empty(1, 32, 32, 32), len(os.listdir("/proc/self/task"))
    ops.roi_align(features, ROIS.expand(64, 5), [7, 7], 1.0, 2, False)
    ours = set(os.listdir("/proc/self/task"))
    assert len(ours) == before + 2
    torch.ones(1 << 20).exp()
    assert set(os.listdir("/proc/self/task")) == ours


def odd_memory_is_read_or_refused():
    unaligned = torch.frombuffer(bytearray(b"\0" + BOXES.numpy().tobytes()), dtype=torch.float32, offset=1).view(3, 4)
    assert ops.nms(unaligned, SCORES, 0.5, None, None).tolist() == [1, 2]
    assert ops.nms(BOXES, torch._efficientzerotensor(3), 0.5, None, None).tolist() == [0, 2]
    freed = BOXES.clone()[1:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="boxes: expected a tensor with data"):
        ops.nms(freed, SCORES[1:], 0.5, None, None)
    with pytest.raises(RuntimeError, match="scores: expected a tensor, got an undefined one"):
        ops.nms(BOXES, None, 0.5, None, None)
    for scores in (SCORES.to_sparse(), SCORES.to("meta")):
        with pytest.raises(NotImplementedError, match="boxwood::nms"):
            ops.nms(BOXES, scores, 0.5, None, None)


def a_result_that_is_too_large_is_an_error():
    with pytest.raises(RuntimeError, match=r"allocate|see its log"):
        ops.roi_align(torch.ones(1, 1, 2, 2), ROIS, [2**29, 2**29], 1.0, 2, False)


def backward_says_that_it_has_no_gradient():
    features = torch.ones(1, 1, 32, 32, requires_grad=True)
    pooled = ops.roi_align(features, ROIS, [2, 2], 1.0, 2, False)
    with pytest.warns(UserWarning, match="boxwood::roi_align: an autograd kernel was not registered"):
        pooled.sum().backward()
    assert features.grad is None


class Heap(ctypes.Structure):
    """glibc's `mallinfo`."""

    _fields_ = [("before", ctypes.c_int * 7), ("bytes_in_use", ctypes.c_int), ("after", ctypes.c_int * 2)]


def nothing_leaks():
    heap = ctypes.CDLL(None).mallinfo
    heap.restype = Heap
    maps = [torch.ones(1, 1, 2, 2)] * 2

    def use_after(calls):
        for _ in range(calls):
            for boxes, features in ((BOXES, maps), (BOXES.cfloat(), [maps[0].cfloat(), maps[1]])):
                with suppress(RuntimeError):
                    ops.batched_nms(boxes, SCORES, SCORES.long(), 0.5, 0.0, 5, "iou")
                with suppress(RuntimeError):
                    ops.multi_scale_roi_align(features, ROIS, [1, 1], [0.5, 0.25], 1, False, 224.0, 4)
        return heap().bytes_in_use

    before = use_after(100)
    assert use_after(500) - before < 16 * 500  # The smallest block has 32 bytes.


if __name__ == "__main__":
    torch.ops.load_library(sys.argv[1])
    threads_are_those_of_torch()
    odd_memory_is_read_or_refused()
    a_result_that_is_too_large_is_an_error()
    backward_says_that_it_has_no_gradient()
    nothing_leaks()
