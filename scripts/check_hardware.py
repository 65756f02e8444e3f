"""Try a built wheel on this machine, with no Rust and no network.

Runs the check, the contract suite and the benchmark, and on a GPU also a side stream, CUDA graphs and
compute-sanitizer. The exit status is 1 if a step fails, runs out of time or lacks a Python package. A missed speed
target, or a compute-sanitizer that is absent or refuses the device, is only reported.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHECK = [sys.executable, "-m", "boxwood", "check"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
BRIEF_TESTS = "test_any_strides or test_empty_input"
BRIEF_ROWS = ["nms tiny", "roi_align forward few", "deform_conv2d backward rgb"]


@dataclass
class Runner:
    """Runs steps on the packages in `site`, and keeps their logs and outcomes."""

    site: Path
    logs: Path
    deadline: float
    failed: list[str] = field(default_factory=list)

    def note(self, name: str, outcome: str, failed: bool = False) -> None:
        print(line := f"{name:<22}{outcome}", flush=True)
        with (self.logs / "summary.log").open("a") as summary:
            print(line, file=summary)
        if failed:
            self.failed.append(name)

    def run(
        self, name: str, command: list[str], needs: str = "", share: float = 1, excuse: str = "", **env: str
    ) -> None:
        """Allows `share` of the time left. A failure whose output has the words `excuse` counts as not run."""
        if missing := [package for package in needs.split() if not find_spec(package)]:
            self.note(name, f"NOT RUN: needs {', '.join(missing)}. Install that, or see --wheels.", failed=True)
            return
        log, start = self.logs / f"{name.split()[0]}.log", time.monotonic()
        with log.open("a+", errors="replace") as file:
            print(f"$ {shlex.join(command)}", file=file, flush=True)
            offset = file.tell()
            env = os.environ | {"PYTHONPATH": self.python_path, "PYTHONUNBUFFERED": "1"} | env
            process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=file, stderr=file, start_new_session=True)
            status = wait(process, share * (self.deadline - start))
            file.seek(offset)
            output = file.read()
        if status and excuse and excuse in output:
            self.note(name, f"NOT RUN: {excuse}")
            return
        outcome = {0: "passed", None: "OUT OF TIME"}.get(status, "FAILED")
        targets = "".join(f". {line.split('.')[0]}" for line in output.splitlines() if "targets are met" in line)
        self.note(name, f"{outcome} in {time.monotonic() - start:.0f} s{targets}", failed=status != 0)
        if status != 0:
            print(*(f"    {line}" for line in output.splitlines()[-20:]), sep="\n", flush=True)

    @property
    def python_path(self) -> str:
        return os.pathsep.join(filter(None, [str(self.site), os.environ.get("PYTHONPATH")]))


def wait(process: subprocess.Popen, seconds: float) -> int | None:
    """The exit status, or None if the process and its children had to be stopped."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("wheel", type=Path, help="boxwood's wheel")
    add("--wheels", type=Path, metavar="FOLDER", help="also install every wheel here, such as pytest and what it needs")
    add("--logs", type=Path, default=ROOT / "out/hardware", metavar="FOLDER", help="default: out/hardware")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    add("--brief", action="store_true", help="only a few of the contract tests and benchmark rows")
    add("--seconds", type=float, default=570, help="stop whatever still runs after this long (default: 570)")
    args = parser.parse_args()
    if args.wheels and not any(args.wheels.glob("*.whl")):
        parser.error(f"there are no wheels in {args.wheels}")
    return args


def install(runner: Runner, wheels: set[Path]) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--disable-pip-version-check"]
    runner.run("install", [*pip, "--target", str(runner.site), *map(str, sorted(wheels))], needs="pip")
    sys.path.insert(0, str(runner.site))
    if runner.failed or not (runner.site / "boxwood").is_dir():
        sys.exit("boxwood was not installed from that wheel.")
    if missing := [package for package in ("numpy", "torch") if not find_spec(package)]:
        sys.exit(f"Every step needs {' and '.join(missing)}. Install that, or see --wheels.")


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def benchmark(runner: Runner, device: str, brief: bool) -> None:
    command = [sys.executable, "-m", "benches", "--quick", "--device", device, *(BRIEF_ROWS if brief else [])]
    runner.run("benchmark", command, needs="torchvision", share=0.5 if device == "cuda" else 1)


def contract(runner: Runner, device: str, brief: bool) -> None:
    chosen = f"not {'cpu' if device == 'cuda' else 'cuda'}" + f" and ({BRIEF_TESTS})" * brief
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/contract", "-k", chosen]
    command += ["-m", "not stand_in"]  # It says nothing of this machine, and needs a compiler.
    if find_spec("xdist") and not brief:
        command += ["-n", "auto", "--maxprocesses", "8"]
    products = {} if brief else {"BOXWOOD_TEST_PRODUCTS": "1"}
    runner.run("contract", command, needs="pytest hypothesis torchvision", OMP_NUM_THREADS="2", **products)


def sanitize(runner: Runner) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program:
        runner.note("sanitizer", "NOT RUN: compute-sanitizer is not installed")
        return
    for tool in SANITIZER_TOOLS:
        command = [program, "--tool", tool, "--error-exitcode", "1", *CHECK, "--device", "cuda"]
        # With torch's cache on, a stray access would land in another part of the same allocation.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "2"}
        runner.run(f"sanitizer {tool}", command, share=0.5, excuse="Device not supported", **uncached)


def main() -> None:
    args = parse_arguments()
    args.logs.mkdir(parents=True, exist_ok=True)
    for name in ("summary", "install", "check", "streams", "benchmark", "contract", "sanitizer"):
        (args.logs / f"{name}.log").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as site:
        runner = Runner(Path(site), args.logs, time.monotonic() + args.seconds)
        install(runner, {path.resolve() for path in [args.wheel, *(args.wheels.glob("*.whl") if args.wheels else [])]})
        device = args.device or ("cuda" if has_gpu() else "cpu")
        if device == "cuda":
            runner.run("check", CHECK, share=0.2)
            runner.run("streams and graphs", [sys.executable, "scripts/check_streams.py"], share=0.2)
            benchmark(runner, device, args.brief)  # Alone, for the sake of its timings.
            with ThreadPoolExecutor(1) as pool:
                sanitized = pool.submit(sanitize, runner)
                contract(runner, device, args.brief)
                sanitized.result()
        else:
            runner.note("GPU steps", "NOT RUN: " + ("--device cpu" if args.device else "torch sees no GPU"))
            runner.run("check", [*CHECK, "--device", device])
            contract(runner, device, args.brief)
            benchmark(runner, device, args.brief)
    print(f"The logs are in {args.logs}.")
    sys.exit(f"Did not pass: {', '.join(runner.failed)}." if runner.failed else 0)


if __name__ == "__main__":
    main()
