"""Generates what the crate takes from the kernels: their PTX, and in Rust whatever they mark with EXPORT.

It needs NVIDIA's wheels, and neither a GPU nor a toolkit. With --check, it changes nothing: it fails if a committed
file is stale, or if on any architecture the PTX spills registers or has a compare-and-swap on shared memory.
"""

import argparse
import ctypes
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution, version
from itertools import product
from pathlib import Path

FOLDER = Path(__file__).parent
RUST = FOLDER.parent / "rust_src" / "cuda" / "generated.rs"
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


def compile_ptx(source: str, name: str, options: list[str] = OPTIONS) -> str:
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
        if nvrtc.nvrtcCompileProgram(program, len(options), _strings(options)):
            raise RuntimeError(fetch("ProgramLog"))
        return f"// Generated from {name} by build.py. Do not edit.\n{fetch('PTX').rstrip()}\n"
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _with_headers(source: str) -> str:
    """`source`, followed by the headers that it includes and by theirs."""
    names = re.findall(r'^\s*#include "(.+)"', source, re.MULTILINE)
    return source + "".join(_with_headers((FOLDER / name).read_text()) for name in names)


@dataclass(frozen=True)
class CommittedPtx:
    """A PTX file and what it is compiled from.

    NVRTC orders some instructions differently from one run to the next, so compiling again cannot tell whether the file
    is stale. Its first line is instead a checksum of the compiler's input and of the rest of the file.
    """

    path: Path
    source: str
    options: list[str]

    def _checksum(self, ptx: str) -> str:
        parts = [version("nvidia-cuda-nvrtc-cu12"), self.options, _with_headers(self.source), ptx]
        return f"// Checksum: {hashlib.sha256(repr(parts).encode()).hexdigest()}"

    def is_current(self) -> bool:
        if not self.path.exists():
            return False
        first_line, _, ptx = self.path.read_text().partition("\n")
        return first_line == self._checksum(ptx)

    def update(self) -> None:
        if not self.is_current():
            ptx = compile_ptx(self.source, f"{self.path.stem}.cu", self.options)
            self.path.write_text(f"{self._checksum(ptx)}\n{ptx}")


def _after_body(text: str) -> str:
    """What follows the brace that closes the first one."""
    depth = 0
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[brace.end() :]
    return ""


def cut_to_kernel(ptx: str, kernel: str) -> str:
    """The module that the driver compiles on the first use of `kernel`, as `rust_src/cuda/ptx.rs` cuts it."""
    entry = ".visible .entry "
    header, *parts = ptx.split(entry)
    kept = header + "".join(entry + part if part.startswith(f"{kernel}(") else _after_body(part) for part in parts)
    lines = [line for line in kept.splitlines() if line.strip() and not line.lstrip().startswith("//")]

    def is_needed(line: str) -> bool:
        if not line.startswith((".global ", ".shared ", ".const ")):
            return True
        name = re.split(r"[\[=;]", line)[0].split()[-1]
        return sum(name in other for other in lines) > 1

    return "".join(f"{line}\n" for line in lines if is_needed(line))


def _evaluate(source: Path, expressions: list[str]) -> dict[str, int]:
    """Has the compiler work out constant expressions at the end of `source`, without generating its kernels."""
    probes = (f'extern "C" {{ __device__ i64 probe{nth} = {text}; }}' for nth, text in enumerate(expressions))
    lines = ["#define KERNEL(threads) __device__ inline void", source.read_text(), *probes]
    # PTX leaves out an initial value of zero.
    found = dict(re.findall(r"\.u64 probe(\d+)(?: = (\d+))?;", compile_ptx("\n".join(lines), f"probe_{source.name}")))
    return {text: int(found[str(nth)] or 0) for nth, text in enumerate(expressions)}


def _rust_fields(body: str) -> Iterator[str]:
    """The fields of a struct, which come before any method. Pointers and integers become `u64`."""
    for declaration in body.partition("DEVICE")[0].split(";")[:-1]:
        kind, names = re.split(r"\b", declaration.replace("const ", "").strip(), maxsplit=2)[1:]
        for name in names.split(","):
            field = re.fullmatch(r"\s*(\*?)\s*(\w+)((?:\[\w+\])*)", name)
            if field is None:
                sys.exit(f"cannot export the field `{declaration.strip()}`")
            rust = "u64" if field[1] else {"i64": "u64", "double": "f64"}.get(kind, kind)
            for length in reversed(re.findall(r"\w+", field[3])):
                rust = f"[{rust}; {length}]"
            yield f"    pub {field[2]}: {rust},"


def _rust_items(source: Path) -> list[str]:
    """The lines of Rust for what `source` exports."""
    text = re.sub(r"//.*", "", source.read_text())
    constants = re.findall(r"^EXPORT(?: constexpr int |_BYTES\()(\w+)", text, re.MULTILINE)
    enums = re.findall(r"^EXPORT enum \w+ : i64 \{(.*?)\}", text, re.MULTILINE | re.DOTALL)
    variants = [name for body in enums for name in re.findall(r"(?:^|,)\s*(\w+)", body)]
    structs = dict(re.findall(r"^EXPORT struct (\w+) \{(.*?)^\};", text, re.MULTILINE | re.DOTALL))
    if len(constants) + len(enums) + len(structs) != len(re.findall(r"^EXPORT", text, re.MULTILINE)):
        sys.exit(f"{source.name} exports something that is no `constexpr int`, `enum : i64` or plain struct")
    values = _evaluate(source, [*constants, *variants, *(f"sizeof({name})" for name in structs)])
    lines = [f"pub const {name}: usize = {values[name]};" for name in constants]
    lines += [f"pub const {name}: u64 = {values[name]};" for name in variants]
    for name, body in structs.items():
        lines += ["#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]", "#[repr(C)]"]
        lines += [f"pub struct {name} {{", *_rust_fields(body), "}"]
        lines += [f"const _: () = assert!(size_of::<{name}>() == {values[f'sizeof({name})']});"]
    return lines


def generate_rust() -> str:
    """What the headers export, and then a module for what each kernel file does."""
    sources = sorted([*FOLDER.glob("*.cuh"), *FOLDER.glob("*.cu")], key=lambda path: (path.suffix == ".cu", path.name))
    modules = {source: items for source in sources if (items := _rust_items(source))}
    lines = ["//! Generated from the files in `cuda/` by `cuda/build.py`. Do not edit: run `make ptx`."]
    for source, items in modules.items():
        if source.suffix == ".cuh":
            lines += ["", f"// {source.name}", *items]
        else:
            imports = ["#[allow(unused_imports)]", "use super::*;"]
            lines += ["", f"pub mod {source.stem} {{", *(f"    {line}" for line in [*imports, *items]), "}"]
    return "\n".join(lines) + "\n"


def ptxas() -> str:
    return _installed("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin/ptxas")


def _kernels_that_swap(cubin: Path) -> list[str]:
    """Those with a compare-and-swap that may be on shared memory.

    The PTX does not show it: ptxas makes a loop of them from an atomic that the card lacks, such as one of 64 bits.
    """
    command = [_installed("nvidia-cuda-nvdisasm", "nvidia/cu13/bin/nvdisasm"), "--print-code", "--no-dataflow", cubin]
    code = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", code, flags=re.MULTILINE)
    return [name for name, text in zip(parts[::2], parts[1::2], strict=True) if re.search(r"\bATOMS?\.\S*CAS", text)]


def _assembly_faults(path: Path, architecture: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "module.cubin")
        command = [ptxas(), f"--gpu-name=sm_{architecture}", "--warn-on-spills", "--output-file", cubin, path]
        run = subprocess.run(command, capture_output=True, text=True)
        faults = re.findall(r".*(?:warning|error|fatal).*", run.stderr)
        if run.returncode:
            faults = faults or ["ptxas failed"]
        else:
            faults += [f"{kernel} has a compare-and-swap on shared memory" for kernel in _kernels_that_swap(cubin)]
    return [f"{path.name} on sm_{architecture}: {fault}" for fault in faults]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    modules = [CommittedPtx(FOLDER / "ptx" / f"{cu.stem}.ptx", cu.read_text(), OPTIONS) for cu in FOLDER.glob("*.cu")]
    rust = generate_rust()
    stale = [] if RUST.exists() and RUST.read_text() == rust else [RUST]
    if not check:
        for module in modules:
            module.update()
        if stale:
            RUST.write_text(rust)
        return
    stale += [module.path for module in modules if not module.is_current()]
    faults = [f"{path.name} is stale: run `make ptx`" for path in stale]
    jobs = product([module.path for module in modules], ARCHITECTURES)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for found in pool.map(lambda job: _assembly_faults(*job), jobs):
            faults += found
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(modules)} PTX modules are current, and assemble without spills or swaps for sm {ARCHITECTURES}")


if __name__ == "__main__":
    main()
