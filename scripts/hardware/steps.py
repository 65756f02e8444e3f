"""What the hardware check runs."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

CONTRACT_FILES = ["values", "autograd", "eager", "bad_input"]
BRIEF_TESTS = "test_any_strides or test_empty_input"
BRIEF_ROWS = ["nms tiny", "roi_align forward few", "deform_conv2d backward rgb"]
SANITIZER = "compute-sanitizer"
# Our kernels' names are not mangled. These are parts of torch's and cuBLAS's.
FOREIGN_KERNELS = ["_Z", "gemm", "nvjet"]

# What runs when no step is named, by device and by whether the check is brief.
DEFAULTS = {
    ("cpu", False): ["check", "contract", "compile", "benchmark"],
    ("cpu", True): ["check", "contract", "benchmark"],
    ("cuda", True): ["check", "large", "streams", "contract", "benchmark"],
}


@dataclass(frozen=True)
class Step:
    about: str
    command: list[str]
    needs: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    gpu_only: bool = False
    # Why it cannot run here, which is no failure.
    obstacle: str = ""
    # Words in the output of a failure that make it count as not run.
    excuse: str = ""


def _python(*arguments: str) -> list[str]:
    return [sys.executable, *arguments]


def _benchmark(about: str, device: str, *arguments: str) -> Step:
    return Step(about, _python("-m", "benches", "--quick", "--device", device, *arguments), ["torchvision"])


def _tests(about: str, files: list[str], device: str, brief: bool) -> Step:
    # The tests that take no device say nothing of a GPU.
    chosen = ("cuda" if device == "cuda" else "not cuda") + f" and ({BRIEF_TESTS})" * brief
    command = _python("-m", "pytest", "-q", "--tb=short", "--maxfail=50", "-p", "no:cacheprovider", "-k", chosen)
    command += ["-m", "not stand_in"]  # It says nothing of this machine, and needs a compiler.
    command += [f"tests/contract/test_{name}.py" for name in files]
    if find_spec("xdist") and not brief:
        command += ["-n", "auto", "--maxprocesses", "8"]
    environment = {"OMP_NUM_THREADS": "2"} | ({} if brief else {"BOXWOOD_TEST_PRODUCTS": "1"})
    return Step(about, command, ["pytest", "hypothesis", "shapely", "torchvision"], environment)


def _sanitizer(tool: str, about: str, watches_only_ours: bool = False) -> Step:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which(SANITIZER) or shutil.which(SANITIZER, path=toolkit)
    # Libraries probe the driver with calls that may fail. When one of ours fails, it raises.
    command = [program or SANITIZER, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    for part in FOREIGN_KERNELS if watches_only_ours else []:
        command += ["--kernel-name-exclude", f"kns={part}"]
    return Step(
        f"{SANITIZER}: {about}",
        [*command, *_python("scripts/check_large.py", "--small-too")],
        # With torch's cache on, a stray access would land in another part of the same allocation.
        environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "2"},
        gpu_only=True,
        obstacle="" if program else f"{SANITIZER} is not installed",
        excuse="Device not supported",
    )


def all_steps(device: str, brief: bool) -> dict[str, Step]:
    """By name, the most telling first."""
    return {
        "check": Step("every operator beside a reference", _python("-m", "boxwood", "check", "--device", device)),
        "large": Step("large input, beside the CPU", _python("scripts/check_large.py", "--device", device)),
        "streams": Step("a side stream and CUDA graphs", _python("scripts/check_streams.py"), gpu_only=True),
        "training": _benchmark("the benchmark at training sizes", device, "--training"),
        "memcheck": _sanitizer("memcheck", "accesses that are out of bounds or misaligned"),
        "contract": _tests("the tests that every operator must pass", CONTRACT_FILES, device, brief),
        "racecheck": _sanitizer("racecheck", "races in shared memory", watches_only_ours=True),
        # It must see torch's kernels too, or whatever they wrote would count as uninitialised.
        "initcheck": _sanitizer("initcheck", "reads of uninitialised memory"),
        "synccheck": _sanitizer("synccheck", "misuse of barriers", watches_only_ours=True),
        "compile": _tests("opcheck, autocast, torch.compile and torch.export", ["torch"], device, brief=False),
        "benchmark": _benchmark("the rest of the benchmark", device, "--no-training", *BRIEF_ROWS * brief),
    }
