"""Plays torch's part on the stand-in device, so that calls on CPU tensors go through the CUDA bindings."""

import ctypes
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.dlpack import to_dlpack

import boxwood.ops  # noqa: F401 (registers the operators)
from boxwood import _native
from boxwood._native import run as native_run
from boxwood._torch import results
from boxwood._torch.operator import OPERATORS
from tests.cuda import standin

DLPACK_CUDA = 2

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim_dtype_shape_strides", ctypes.c_uint64 * 3),
        ("byte_offset", ctypes.c_uint64),
    )


def span(tensor):
    """The bytes from the first element to the end of the last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


class DeviceTensor:
    """A DLPack producer with the dtype, shape and strides of its `twin` on the CPU."""

    def __init__(self, twin, ordinal, address):
        self.twin, self.ordinal, self.address = twin, ordinal, address

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.ordinal

    def __dlpack__(self, **_options):
        capsule = to_dlpack(self.twin)
        header = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        header.data, header.device, header.byte_offset = self.address, self.__dlpack_device__(), 0
        return capsule

    def upload(self):
        if self.twin.numel():
            standin.call("standin_write", self.address, self.twin.data_ptr(), span(self.twin))
        return self

    def download(self):
        """Fails if any element is unwritten."""
        if self.twin.numel():
            standin.call("standin_read", self.twin.data_ptr(), self.address, span(self.twin))
        return self.twin


class Host:
    """What `_native.set_cuda_host` takes. Tests set `ordinal` and the three flags."""

    def __init__(self):
        self.ordinal, self.is_deterministic, self.keeps_shapes_on_the_cpu = 0, False, True
        self.multiplies_halves = True
        self.streams = [standin.get("standin_stream", ordinal) for ordinal in range(2)]
        self._allocations = []

    def stream(self, ordinal):
        return self.streams[ordinal]

    def deterministic(self):
        return self.is_deterministic

    def allocate(self, ordinal, nbytes):
        return self.empty_like(torch.empty(nbytes, dtype=torch.uint8), ordinal)

    def multiplies(self, ordinal, half):
        return self.multiplies_halves

    def matmul(self, a, b, c, accumulate):
        def matrices(buffer, dtype, shape, strides, start):
            twin = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype))
            return DeviceTensor(twin, buffer.ordinal, buffer.address + start * twin.element_size())

        a, b, c = (matrices(*operand) for operand in (a, b, c))
        assert span(c.twin) == c.twin.nbytes, "uploading a product with gaps would overwrite them"
        with torch.autocast("cpu", enabled=False):
            product = a.download().to(c.twin.dtype) @ b.download().to(c.twin.dtype)
        assert product.shape == c.twin.shape
        c.twin.copy_(c.download() + product if accumulate else product)
        c.upload()

    def empty_like(self, twin, ordinal=None):
        """Uninitialised memory, as badly aligned as that of `twin`. Like torch's, it is null if it is empty."""
        ordinal = self.ordinal if ordinal is None else ordinal
        if not twin.numel():
            return DeviceTensor(twin, ordinal, 0)
        misalignment = twin.data_ptr() % 64
        self._allocations.append(standin.get("standin_allocate", ordinal, misalignment + span(twin)))
        return DeviceTensor(twin, ordinal, self._allocations[-1] + misalignment)

    def copy_of(self, tensor, ordinal=None):
        return self.empty_like(tensor.resolve_neg(), ordinal).upload()

    def far_apart(self, images):
        """A copy whose images are 2^31 elements apart. What lies between them is never touched, and takes no room."""
        twin = torch.empty_strided(images.shape, (2**31, *images.stride()[1:]), dtype=images.dtype)
        copy = self.empty_like(twin)
        for nth, image in enumerate(images):
            DeviceTensor(image, copy.ordinal, copy.address + twin[nth].data_ptr() - twin.data_ptr()).upload()
        return copy

    def upload(self, tree):
        return tree_map_only(torch.Tensor, self.copy_of, tree)

    @contextmanager
    def scope(self):
        """Frees what the block allocated, and raises the driver's faults in place of the errors that they cause."""
        outer = len(self._allocations)
        try:
            yield
        finally:
            standin.raise_faults()
            while len(self._allocations) > outer:
                standin.call("standin_free", self._allocations.pop())

    def run(self, name, args, allocate=results.allocate):
        """`_native.run` on the device, for tensors that may be on the CPU. The results come back to the CPU."""
        if isinstance(tree_leaves(args)[0], np.ndarray) or not OPERATORS[name].declaration.has_cuda_kernel:
            return native_run(name, args, allocate)
        with self.scope():
            inputs = list(self.upload(args))
            if self.keeps_shapes_on_the_cpu and name.startswith("ms_deform_attn"):
                place = OPERATORS[name].declaration.parameters.index("spatial_shapes")
                inputs[place] = args[place]
            found = native_run(name, tuple(inputs), lambda first, *rest: self.empty_like(allocate(first.twin, *rest)))
            return tree_map_only(DeviceTensor, DeviceTensor.download, found)

    @contextmanager
    def attached(self):
        """Serves the bindings, which can then be called on tensors from `copy_of` and `empty_like`."""
        previous = _native.set_cuda_host(self)
        try:
            with self.scope():
                yield self
        finally:
            _native.set_cuda_host(previous)

    @contextmanager
    def diverting(self):
        """Also sends every call of `boxwood.ops` to the device and back."""
        with self.attached(), mock.patch.object(_native, "run", self.run):
            yield self
