"""Builds the stand-in driver if it is stale. As a program, prints its folder, for use in `LD_LIBRARY_PATH`."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "driver"
CACHE = Path(__file__).parents[2] / "target" / "stand-in"
NAME = "libcuda.so.1"
COMPILER = ["g++", "-std=c++20", "-O2", "-march=native", "-ffp-contract=off", "-fno-trapping-math"]
LINKING = ["-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,-soname,{NAME}"]


def library():
    # The predefined macros tell the compiler's version and the processor's features.
    macros = subprocess.run([*COMPILER, "-dM", "-E", "-xc++", "-"], input=b"", stdout=subprocess.PIPE, check=True)
    texts = [path.read_bytes() for path in [Path(__file__), *sorted(SOURCES.iterdir())]]
    path = CACHE / hashlib.sha256(b"".join([macros.stdout, *texts])).hexdigest()[:16] / NAME
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            unfinished = path.with_suffix(".part")
            subprocess.run([*COMPILER, *LINKING, *SOURCES.glob("*.cpp"), "-o", unfinished], check=True)
            unfinished.rename(path)
        # cudarc tries this name first, and must not find the machine's own driver under it.
        if not (link := path.with_suffix("")).exists():
            link.symlink_to(NAME)
    return path


def small_library(path, source):
    subprocess.run(["g++", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source.encode(), check=True)


def stub(path):
    """In the place of a toolkit's stub, a library that ends any process that loads it."""
    small_library(path, "#include <stdlib.h>\n__attribute__((constructor)) static void loaded() { abort(); }")


if __name__ == "__main__":
    print(library().parent)
