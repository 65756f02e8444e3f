"""The checks that a committed PTX file matches its source, and of the machine code that it becomes."""

from dataclasses import replace

import pytest

from cuda import build


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"\n')
    (tmp_path / "inner.cuh").write_text("constexpr int VALUE = 41;\n")
    source = '#include "outer.cuh"\nextern "C" __global__ void fill(int* to) { *to = VALUE; }\n'
    module = build.CommittedPtx(tmp_path / "fill.ptx", source, build.OPTIONS)
    assert not module.is_current()
    module.update()
    assert module.is_current()
    return module


def test_another_source_or_option_makes_it_stale(module):
    assert not replace(module, source=module.source.replace("VALUE", "-VALUE")).is_current()
    assert not replace(module, options=module.options[:-1]).is_current()


def test_only_the_headers_that_it_reaches_make_it_stale(module, tmp_path):
    (tmp_path / "unused.cuh").write_text("constexpr int OTHER = 1;\n")
    assert module.is_current()
    (tmp_path / "inner.cuh").write_text("constexpr int VALUE = 4242;\n")
    assert not module.is_current()
    module.update()
    assert module.is_current()
    assert ", 4242;" in module.path.read_text()


def test_an_edit_by_hand_makes_it_stale(module):
    module.path.write_text(module.path.read_text().replace(", 41;", ", 42;"))
    assert not module.is_current()


ATOMICS = """
#define KERNEL(name, T, place, operation) extern "C" __global__ void name(T* data) { \\
    __shared__ T shared[32]; \\
    shared[threadIdx.x] = 0; \\
    __syncthreads(); \\
    operation(&place[threadIdx.x / 2], data[threadIdx.x + 32]); \\
    __syncthreads(); \\
    data[threadIdx.x + 64] = shared[threadIdx.x]; \\
}
KERNEL(narrow_add, unsigned, shared, atomicAdd)
KERNEL(wide_add, unsigned long long, shared, atomicAdd)
KERNEL(global_add, unsigned long long, data, atomicAdd)
KERNEL(wide_or, unsigned long long, shared, atomicOr)
KERNEL(float_add, float, shared, atomicAdd)
"""


@pytest.mark.parametrize("architecture", build.ARCHITECTURES)
def test_loops_of_compare_and_swap_are_found(tmp_path, architecture):
    path = tmp_path / "atomics.ptx"
    path.write_text(build.compile_ptx(ATOMICS, "atomics.cu"))
    assert ".cas" not in path.read_text()
    assert sorted(build._assembly_faults(path, architecture)) == [
        f"atomics.ptx on sm_{architecture}: {kernel} has a compare-and-swap on shared memory"
        for kernel in ("float_add", "wide_add", "wide_or")
    ]
