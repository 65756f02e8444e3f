"""The stand-in driver can fail: each planted bug is a fault, and the kernel without it is not."""

import ctypes
from functools import cache

import pytest
import torch

from cuda.build import compile_ptx
from tests.cuda import standin
from tests.cuda.host import Host
from tests.cuda.standin import Fault

pytestmark = pytest.mark.stand_in

SOURCE = """
struct Params { int *given, *fresh; };  // 128 elements each: a count from 0, and uninitialised memory
extern "C" __global__ void __launch_bounds__(64) planted(const Params p) {
    __shared__ int tile[64], other[64];
    const int t = threadIdx.x, i = 64 * blockIdx.x + t;
    %s;
}
"""
ADD = 'asm volatile("add.s32 %0, %0, 1;" : "+r"(x));'
SHARE = "tile[t] = p.given[i]; other[t] = p.given[t]; __syncthreads();"
# The fault, a kernel's body, and what makes it right and wrong.
BUGS = {
    "read past the end": ("out of bounds in global", "p.fresh[i] = p.given[i + @]", "0", "1"),
    "write before the start": ("out of bounds in global", "p.fresh[i - @] = 1", "0", "1"),
    "overrun of a shared array": (
        "out of bounds in shared",
        SHARE + "p.fresh[i] = tile[t + @] + other[63 - t]",
        "0",
        "1",
    ),
    "misaligned vector": ("misaligned", "if (i == 0) *(int4*)(p.fresh + @) = int4{1, 2, 3, t}", "4", "2"),
    "unwritten global": ("uninitialised global", "p.given[i] = p.@[i] + 1", "given", "fresh"),
    "atomic on unwritten global": ("uninitialised global", "atomicMax((unsigned*)p.@, 1)", "given", "fresh"),
    "shared that only an earlier block wrote": (
        "uninitialised shared",
        "if (i < @) tile[t] = p.given[i]; __syncthreads(); p.fresh[i] = tile[63 - t]",
        "128",
        "64",
    ),
    "no barrier after a write": (
        "race in shared",
        "tile[t] = p.given[i]; @; p.fresh[i] = tile[t ^ 1]",
        "__syncthreads()",
        "",
    ),
    "no barrier after a read": (
        "race in shared",
        SHARE + "int v = tile[63 - t]; @; tile[t] = v + 1; __syncthreads(); p.fresh[i] = tile[t ^ 1]",
        "__syncthreads()",
        "",
    ),
    "write by the last of several readers": (
        "race in global",
        "p.fresh[i] = p.given[blockIdx.x]; @; if (t == 63) p.given[blockIdx.x] = 0",
        "__syncthreads()",
        "",
    ),
    "plain add for an atomic": ("race in global", "float* sum = (float*)p.given; @", "atomicAdd(sum, 1)", "*sum += 1"),
    "read beside atomics": (
        "race in global",
        "atomicMax((unsigned*)p.given + blockIdx.x, 1); @; p.fresh[i] = p.given[blockIdx.x]",
        "__syncthreads()",
        "",
    ),
    "two threads write one byte": ("race in global", "((char*)p.given)[@] = 1; p.fresh[i] = 1", "i", "i / 2"),
    "unwritten byte beside a written one": (
        "uninitialised global",
        "char* bytes = (char*)p.fresh; bytes[2 * i] = 1; __syncthreads(); p.given[i] = bytes[2 * i + @]",
        "0",
        "1",
    ),
    "two blocks write": ("race in global", "p.fresh[@] = 1", "i", "t"),
    "a block writes what another read": (
        "race in global",
        "int v = p.given[64 + t]; __syncthreads(); if (blockIdx.x) p.@[i] = v + 1; else p.fresh[i] = v",
        "fresh",
        "given",
    ),
    "cached read of a write": (
        "race in global",
        'p.fresh[i] = 1; __syncthreads(); int v; asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(v) : "l"(p.@ + i))',
        "given",
        "fresh",
    ),
    "barrier that a warp skips": ("divergent barrier", "if (p.given[t] < @) __syncthreads()", "64", "32"),
    "barrier that a lane skips": ("divergent barrier", "if (p.given[t] < @) __syncthreads()", "64", "63"),
    "vote outside its mask": ("outside its mask", "p.fresh[i] = __ballot_sync(@, t & 1)", "~0u", "0xffff"),
    "division by zero": ("division by zero", "p.fresh[i] = 1000 / (p.given[i] + @)", "1", "0"),
    "endless loop": ("endless", 'for (int k = t, step = p.given[@]; k != 64; k += step) asm volatile("")', "1", "0"),
    "unknown instruction": ("unknown instruction sin", "p.fresh[i] = @(float(t) / 3)", "floorf", "__sinf"),
}
COPY = "p.fresh[i] = p.given[i]"


@cache
def ptx(body):
    return compile_ptx(SOURCE % body, "planted.cu").encode()


@pytest.fixture
def host():
    host = Host()
    with host.scope(), standin.current_context(standin.primary_context(0)):
        yield host


def load(body):
    return standin.get("cuModuleGetFunction", standin.get("cuModuleLoadData", ptx(body)), b"planted")


def launch(host, function, blocks=2, threads=64, stream=0):
    """Returns `fresh`."""
    given = torch.arange(128, dtype=torch.int32)
    tensors = host.copy_of(given), host.empty_like(torch.empty_like(given))
    parameter = (ctypes.c_uint64 * 2)(*(tensor.address for tensor in tensors))
    pointers = ctypes.byref(ctypes.pointer(parameter))
    standin.call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, None)
    return tensors[1]


@pytest.mark.parametrize(("fault", "body", "right", "wrong"), BUGS.values(), ids=BUGS)
@pytest.mark.parametrize("is_reversed", [False, True])
def test_planted_bug(host, fault, body, right, wrong, is_reversed):
    with standin.setting("is_reversed", is_reversed):
        launch(host, load(body.replace("@", right)))
        with pytest.raises(Fault, match=fault):
            launch(host, load(body.replace("@", wrong)))


def test_unwritten_result(host):
    assert launch(host, load(COPY)).download().tolist() == list(range(128))
    with pytest.raises(Fault, match="uninitialised"):
        launch(host, load(COPY), blocks=1).download()


@pytest.mark.parametrize(("blocks", "threads", "fault"), [(0, 64, "grid"), (2**31, 64, "grid"), (1, 65, "block")])
def test_launch_limits(host, blocks, threads, fault):
    with pytest.raises(Fault, match=f"{fault} size"):
        launch(host, load(COPY), blocks, threads)


def test_too_much_shared_memory(host):
    with pytest.raises(Fault, match="too much shared"):
        load("__shared__ int large[12289]; large[t] = p.given[t]; __syncthreads(); p.fresh[i] = large[63 - t]")


def test_everything_belongs_to_the_current_context(host):
    function = load(COPY)
    with standin.current_context(0), pytest.raises(Fault, match="no current context"):
        launch(host, function)
    with standin.current_context(standin.primary_context(1)), pytest.raises(Fault, match="module of another"):
        launch(host, function)
    with pytest.raises(Fault, match="stream of another"):
        launch(host, function, stream=host.stream(1))
    host.ordinal = 1
    with pytest.raises(Fault, match="memory of another"):
        launch(host, function)


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        (COPY, (128, 128, 0, 32, 1024)),
        ("p.fresh[i] = p.given[i % 16 * 8]", (128, 128, 0, 4 * 16 + 16, 64 + 512)),
        ("atomicMax((unsigned*)p.given, t)", (0, 0, 128, 4, 4)),
        # Lanes that leave a loop at different times store together.
        ('for (int k = 0; k * k < t; k++) asm volatile(""); p.fresh[i] = t', (0, 128, 0, 16, 512)),
    ],
)
def test_traffic_is_counted(host, body, counts):
    function = load(body)
    with standin.recorded() as calls:
        launch(host, function, stream=host.stream(0))
    assert [call[:9] for call in calls] == [("cuLaunchKernel", 0, host.stream(0), "planted", *counts)]


def test_instructions_are_counted_for_each_warp(host):
    def counted(condition):
        function = load(f"int x = t; if ({condition}) {{ {ADD * 100} }} p.fresh[i] = x")
        with standin.recorded() as calls:
            launch(host, function)
        return torch.tensor([calls[0].instructions, calls[0].longest_block])

    none = counted("i == 999")
    # Taking the branch may cost a jump more.
    for condition, warps in [("i == 1", [1, 1]), ("i < 32", [1, 1]), ("i < 33", [2, 2]), ("i < 128", [4, 2])]:
        assert ((counted(condition) - none) / 100).round().tolist() == warps


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        ("__shfl_sync(~0u, i, 3)", lambda i: i // 32 * 32 + 3),
        ("__shfl_sync(~0u, i, 11, 8)", lambda i: i // 8 * 8 + 3),
        ("__shfl_xor_sync(~0u, i, 5)", lambda i: i ^ 5),
        ("__shfl_up_sync(~0u, i, 2, 16)", lambda i: i - 2 * (i % 16 >= 2)),
        ("__shfl_down_sync(~0u, i, 2, 16)", lambda i: i + 2 * (i % 16 < 14)),
        ("t & 8 ? __shfl_sync(255 << (t & 24), i, 0, 8) : -1", lambda i: i // 8 * 8 if i & 8 else -1),
        ("__any_sync(~0u, i == 40) + 2 * __all_sync(~0u, i < 95)", lambda i: (i // 32 == 1) + 2 * (i < 64)),
    ],
)
def test_exchanges(host, exchange, expected):
    assert launch(host, load(f"p.fresh[i] = {exchange}")).download().tolist() == list(map(expected, range(128)))


def test_a_shuffle_from_a_lane_that_has_left(host):
    with pytest.raises(Fault, match="absent lane"):
        launch(host, load("if (t % 32 == 7) return; p.fresh[i] = __shfl_sync(~0u, i, 7)"))
