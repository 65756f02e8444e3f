"""The traps of DLPack, met at the binding itself, where torch's dispatcher cannot hide them."""

import contextlib
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import boxwood.numpy
from boxwood import InputError, _native, ops
from tests.contract.cases.nms import clustered
from tests.references.nms import nms as reference
from tests.support import layouts

COUNT = 50


class Legacy:
    """A producer from before DLPack 1.0, whose `__dlpack__` knows no `max_version`."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Versioned(Legacy):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | {"max_version": (1, 0)})


class Impostor(Legacy):
    def __dlpack__(self, **options):
        return self.array


def indices(count):
    return np.full(count, -1, np.int64)


def native_nms(boxes, scores, allocate=indices):
    return _native.run("nms", (boxes, scores, 0.5, None, None, "iou"), lambda _, shape, *__: allocate(*shape)).tolist()


def assert_right_or_refused(boxes, scores, expected):
    with contextlib.suppress(InputError):
        assert native_nms(boxes, scores) == expected


@pytest.fixture
def boxes():
    return clustered(COUNT, side=200)


@pytest.fixture
def scores():
    return torch.rand(COUNT)


@pytest.fixture
def expected(boxes, scores):
    return reference(boxes, scores, 0.5).tolist()


@pytest.mark.parametrize("wrap", [torch.from_numpy, np.asarray, Legacy, Versioned])
@pytest.mark.parametrize("layout", [torch.clone, layouts.spaced, layouts.transposed])
def test_any_producer(boxes, scores, expected, wrap, layout):
    assert native_nms(wrap(layout(boxes).numpy()), wrap(layout(scores).numpy())) == expected


@pytest.mark.parametrize("layout", layouts.ARRAY_LAYOUTS)
def test_odd_arrays(boxes, scores, expected, layout):
    assert_right_or_refused(layout(boxes.numpy()), layout(scores.numpy()), expected)


def test_lazy_negation(boxes, scores, expected):
    imaginary = torch.complex(scores, -scores).conj().imag
    assert imaginary.is_neg()
    assert_right_or_refused(boxes, imaginary, expected)
    assert ops.nms(boxes, imaginary, 0.5).tolist() == expected


def test_lazy_conjugate(boxes, scores):
    with pytest.raises(InputError, match="scores"):
        native_nms(boxes, torch.complex(scores, scores).conj())


def test_empty_tensors_have_a_null_pointer():
    boxes, scores = torch.empty(0, 4), torch.empty(0)
    assert boxes.data_ptr() == 0
    assert native_nms(boxes, scores, lambda count: torch.empty(count, dtype=torch.int64)) == []


def test_zero_tensors_have_a_null_pointer(boxes):
    zeros = torch._efficientzerotensor(COUNT)
    expected = reference(boxes, torch.zeros(COUNT), 0.5).tolist()
    assert_right_or_refused(boxes, zeros, expected)
    assert_right_or_refused(boxes, torch._efficientzerotensor(COUNT + 9)[9:], expected)
    assert ops.nms(boxes, zeros, 0.5).tolist() == expected


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda tensor: FakeTensorMode().from_tensor(tensor), id="fake"),
        pytest.param(lambda tensor: FakeTensorMode().from_tensor(layouts.spaced(tensor)), id="fake with an offset"),
        pytest.param(lambda tensor: tensor.to("meta"), id="meta"),
        pytest.param(torch.Tensor.to_sparse, id="sparse"),
        pytest.param(freed, id="freed"),
        pytest.param(lambda tensor: object(), id="no producer"),
        pytest.param(Impostor, id="no capsule"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*FakeTensor")
def test_no_memory_to_read(boxes, scores, spoil):
    spoiled = spoil(scores)
    with pytest.raises(InputError, match="scores"):
        native_nms(boxes, spoiled)


def test_used_capsule(boxes, scores):
    capsule = scores.numpy().__dlpack__()
    torch.from_dlpack(capsule)
    with pytest.raises(InputError, match="scores"):
        native_nms(boxes, Impostor(capsule))


def test_strides_of_unit_axes(boxes, scores):
    assert native_nms(layouts.wild_unit_strides(boxes[:1]), layouts.wild_unit_strides(scores[:1])) == [0]


@pytest.mark.parametrize(
    "allocate",
    [
        pytest.param(lambda count: indices(count - 1), id="short"),
        pytest.param(lambda count: indices(count).astype(np.int32), id="narrow"),
        pytest.param(lambda count: layouts.read_only(indices(count)), id="read-only"),
        pytest.param(lambda count: torch.tensor([0]).expand(count), id="overlapping"),
        pytest.param(lambda count: torch._efficientzerotensor(count, dtype=torch.int64), id="null"),
    ],
)
def test_unfit_result_is_not_written(boxes, scores, allocate):
    with pytest.raises(InputError):
        native_nms(boxes, scores, allocate)


def test_failed_allocation_is_passed_on(boxes, scores):
    with pytest.raises(MemoryError):
        native_nms(boxes, scores, lambda count: indices(2**56))


@pytest.mark.parametrize("wrap", [np.asarray, Legacy, Versioned])
@pytest.mark.parametrize("length", [COUNT, COUNT - 1], ids=["accepted", "refused"])
def test_each_capsule_is_released_once(boxes, scores, wrap, length):
    arrays = boxes.numpy(), scores[:length].numpy()
    before = [sys.getrefcount(array) for array in arrays]
    for _ in range(5):
        with contextlib.suppress(InputError):
            native_nms(*map(wrap, arrays))
    assert [sys.getrefcount(array) for array in arrays] == before


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.flip])
def test_arrays_are_not_copied(layout):
    features = layout(np.ones((2, 16, 200, 200), np.float32))
    tracemalloc.start()
    try:
        boxwood.numpy.roi_align(features, [[0.0, 1, 1, 9, 9]], 2)
        assert tracemalloc.get_traced_memory()[1] < features.nbytes / 4
    finally:
        tracemalloc.stop()
