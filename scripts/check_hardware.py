"""Try boxwood on this machine, with no Rust and no network, and write a report that can be attached to an issue.

The exit status is 1 if a step fails, runs out of time or lacks a Python package. A missed speed target, or a
compute-sanitizer that is absent or refuses the device, is only reported.
"""

import argparse
import importlib
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from hardware.report import Report, describe
from hardware.runner import ROOT, Outcome, run
from hardware.steps import DEFAULTS, all_steps


def parse_arguments() -> argparse.Namespace:
    steps = all_steps("cuda", brief=False)
    listing = "\n".join(
        ["steps, the most telling first:", *(f"  {name:<12}{step.about}" for name, step in steps.items())]
    )
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("wheel", type=Path, nargs="?", help="boxwood's wheel (default: the boxwood that is installed)")
    add("--steps", nargs="+", choices=steps, metavar="STEP", help="run only these, and add them to the report")
    add("--wheels", type=Path, metavar="FOLDER", help="also install every wheel here, such as pytest and what it needs")
    add("--logs", type=Path, default=ROOT / "out/hardware", metavar="FOLDER", help="default: out/hardware")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    add("--brief", action="store_true", help="no slow steps, and only a few of the contract tests and benchmark rows")
    add("--seconds", type=float, default=540, help="stop a step that runs for this long (default: 540)")
    args = parser.parse_args()
    if args.wheels and not any(args.wheels.glob("*.whl")):
        parser.error(f"there are no wheels in {args.wheels}")
    return args


def install(site: Path, wheel: Path | None, folder: Path | None) -> Path:
    """Installs the wheels in `site` alone, and gives the folder of the boxwood to check."""
    if wheels := {str(path.resolve()) for path in [wheel, *(folder.glob("*.whl") if folder else [])] if path}:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", str(site)]
        if subprocess.run(
            [*pip, "--disable-pip-version-check", "--no-warn-script-location", *sorted(wheels)]
        ).returncode:
            sys.exit("pip could not install the wheels.")
    if wheel and not (site / "boxwood").is_dir():
        sys.exit(f"{wheel} does not hold boxwood.")
    sys.path.insert(0, str(site))
    if not ((spec := find_spec("boxwood")) and spec.origin):
        sys.exit("boxwood is not installed. Install it, or name its wheel.")
    return Path(spec.origin).parent


def choose_device(asked: str | None) -> str:
    if asked == "cpu":
        return asked
    if find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        return "cuda"
    if asked:
        sys.exit("--device cuda needs a GPU, and torch is not installed or sees none.")
    print("torch is not installed or sees no GPU, so only the CPU is checked.")
    return "cpu"


def check(args: argparse.Namespace, site: Path) -> list[str]:
    """The names of the steps that did not pass."""
    package = install(site, args.wheel, args.wheels)
    device = choose_device(args.device)
    steps = {
        name: step for name, step in all_steps(device, args.brief).items() if device == "cuda" or not step.gpu_only
    }
    names = args.steps or DEFAULTS.get((device, args.brief), list(steps))
    if refused := [name for name in names if name not in steps]:
        sys.exit(f"These steps need a GPU: {', '.join(refused)}.")
    args.logs.mkdir(parents=True, exist_ok=True)
    facts = describe(package, device) | {"Extent": "brief" if args.brief else "full"}
    report, failed = Report(args.logs, facts, steps), []
    for name in names:
        print(f"{name:<12}", end="", flush=True)
        report.record(name, Outcome("INTERRUPTED", has_failed=True))
        report.record(name, outcome := run(steps[name], site, args.logs / f"{name}.log", args.seconds))
        print(outcome.summary, flush=True)
        if outcome.has_failed:
            failed.append(name)
            print(*(f"    {line}\n" for line in outcome.output.splitlines()[-20:]), sep="", end="", flush=True)
    print(f"The report is {report.path}, and each step's whole log is beside it.")
    return failed


def main() -> None:
    args = parse_arguments()
    # A step has a session of its own, and would outlive a plain kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as site:
        failed = check(args, Path(site))
    sys.exit(f"Did not pass: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
