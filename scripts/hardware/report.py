"""The report: one Markdown file, which gathers the steps of several runs on the same build and machine."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from .runner import ROOT, Outcome
from .steps import Step

# Of a longer output, the start and the end are shown.
MOST_LINES = 1_000


def describe(package: Path, device: str) -> dict[str, str]:
    """What is being checked. `package` is boxwood's folder."""
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".so", ".pyd"))
    build = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
    return {
        "Device": device,
        "Cards": _cards(),
        "System": f"{platform.platform()}, {os.cpu_count()} logical cores, Python {platform.python_version()}",
        "boxwood": f"{_version('boxwood')}, build {build}",
        **{name: _version(name) for name in ("torch", "torchvision")},
    }


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cards() -> str:
    if not shutil.which("nvidia-smi"):
        return "nvidia-smi is not installed"
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return "; ".join((answer.stdout + answer.stderr).strip().splitlines())


class Report:
    def __init__(self, folder: Path, facts: dict[str, str], steps: dict[str, Step]) -> None:
        self.path, self._state = folder / "report.md", folder / "report.json"
        self._facts, self._steps = facts, steps
        earlier = json.loads(self._state.read_text()) if self._state.exists() else {}
        kept = earlier["outcomes"] if earlier.get("facts") == facts else {}
        self._outcomes = {name: Outcome(**fields) for name, fields in kept.items()}

    def record(self, name: str, outcome: Outcome) -> None:
        """Writes the whole report, so that it is current however the run ends."""
        self._outcomes[name] = outcome
        outcomes = {name: asdict(outcome) for name, outcome in self._outcomes.items()}
        self._state.write_text(json.dumps({"facts": self._facts, "outcomes": outcomes}))
        self.path.write_text(_without_own_folders(self._text()), "utf-8")

    def _text(self) -> str:
        outcomes = {name: self._outcomes.get(name, Outcome("not asked for")) for name in self._steps}
        lines = ["# boxwood's hardware check", "", *(f"- {name}: {fact}" for name, fact in self._facts.items())]
        lines += ["", "| Step | What it runs | Outcome |", "|---|---|---|"]
        lines += [f"| {name} | {self._steps[name].about} | {outcome.summary} |" for name, outcome in outcomes.items()]
        for name, outcome in outcomes.items():
            if outcome.output:
                lines += ["", f"## {name}", "", "````text", *_shortened(outcome.output.splitlines()), "````"]
        return "\n".join(lines) + "\n"


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= MOST_LINES:
        return lines
    half = MOST_LINES // 2
    return [*lines[:half], f"[{len(lines) - MOST_LINES} more lines are in this step's log]", *lines[-half:]]


def _without_own_folders(text: str) -> str:
    """They often hold the user's name."""
    for folder, short in ((ROOT, "."), (Path.home(), "~")):
        if folder != folder.parent:
            text = text.replace(f"{folder}{os.sep}", f"{short}{os.sep}")
    return text
