"""Compiles the kernels to the PTX that the crate embeds. It needs NVRTC's wheel, and neither a GPU nor a toolkit.

With --check, it changes nothing: it fails if the committed PTX is stale, or spills registers on any architecture.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from itertools import product
from pathlib import Path

FOLDER = Path(__file__).parent
# NVRTC 12.0 writes PTX ISA 8.0, which drivers from r525 on load. Products are fused only where a kernel says so,
# because NMS and the RoI geometry must round as the CPU does.
OPTIONS = ["--gpu-architecture=compute_75", "--std=c++17", "--device-as-default-execution-space", "--fmad=false"]
ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]


def _installed(package: str, path: str) -> str:
    return str(distribution(package).locate_file(path))


@cache
def _nvrtc() -> ctypes.CDLL:
    # NVRTC opens its builtins by name, which finds them only if they are loaded already.
    ctypes.CDLL(_installed("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.0"))
    return ctypes.CDLL(_installed("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))


def _strings(values: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(values))(*map(str.encode, values))


def compile_ptx(source: str, name: str) -> str:
    nvrtc, program = _nvrtc(), ctypes.c_void_p()
    headers = sorted(FOLDER.glob("*.cuh"))
    texts, names = _strings([path.read_text() for path in headers]), _strings([path.name for path in headers])
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name.encode(), len(headers), texts, names)

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    try:
        if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), _strings(OPTIONS)):
            raise RuntimeError(fetch("ProgramLog"))
        return f"// Generated from {name} by build.py. Do not edit.\n{fetch('PTX').rstrip()}\n"
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _assembly_faults(path: Path, architecture: int) -> list[str]:
    ptxas = _installed("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin/ptxas")
    command = [ptxas, f"--gpu-name=sm_{architecture}", "--warn-on-spills", "--output-file", os.devnull, str(path)]
    run = subprocess.run(command, capture_output=True, text=True)
    faults = re.findall(r".*(?:warning|error|fatal).*", run.stderr) or (["ptxas failed"] if run.returncode else [])
    return [f"{path.name} on sm_{architecture}: {fault}" for fault in faults]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    compiled = {
        FOLDER / "ptx" / f"{path.stem}.ptx": compile_ptx(path.read_text(), path.name) for path in FOLDER.glob("*.cu")
    }
    stale = [path for path, text in compiled.items() if not path.exists() or path.read_text() != text]
    if not check:
        for path in stale:
            path.write_text(compiled[path])
        return
    faults = [f"{path.name} is stale: run `make ptx`" for path in stale]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for found in pool.map(lambda job: _assembly_faults(*job), product(compiled, ARCHITECTURES)):
            faults += found
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(compiled)} PTX modules are current, and assemble without spills for sm {ARCHITECTURES}")


if __name__ == "__main__":
    main()
