"""Runs one step in a process of its own, so that a crash or a hang costs only that step."""

import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .steps import Step

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Outcome:
    summary: str
    has_failed: bool = False
    output: str = ""


def run(step: Step, site: Path, log: Path, seconds: float) -> Outcome:
    """The packages in `site` come first. The output goes to `log` as it is written."""
    log.unlink(missing_ok=True)
    if step.obstacle:
        return Outcome(f"NOT RUN: {step.obstacle}")
    if missing := [package for package in ["numpy", "torch", *step.needs] if not find_spec(package)]:
        return Outcome(f"NOT RUN: needs {', '.join(missing)}. Install that, or see --wheels", has_failed=True)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | step.environment
    start = time.monotonic()
    with log.open("w") as file:
        print(f"$ {shlex.join(step.command)}", file=file, flush=True)
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
        )
        status = _wait(process, seconds)
    output = log.read_text(errors="replace")
    if status and step.excuse and step.excuse in output:
        return Outcome(f"NOT RUN: {step.excuse}", output=output)
    verdict = {0: "passed", None: "OUT OF TIME"}.get(status, f"FAILED with status {status}")
    tallies = [line.split(". ")[0].rstrip(".") for line in output.splitlines() if line.startswith("Of ")]
    return Outcome(". ".join([f"{verdict} in {time.monotonic() - start:.0f} s", *tallies]), status != 0, output)


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The exit status, or None if the process and its children had to be stopped."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            else:  # Windows
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
            process.wait()
