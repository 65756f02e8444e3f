"""`python -m boxwood` prints what a bug report needs, and `python -m boxwood check` tests this machine."""

import argparse
import importlib.util
import platform
import sys

import numpy

import boxwood
from boxwood import _native


def report() -> dict[str, str]:
    facts = {
        "boxwood": boxwood.__version__,
        "SIMD level": f"{boxwood.simd_level()} (this CPU has {', '.join(_native.simd_levels())})",
        "threads": f"{_native.rayon_threads()} for boxwood.numpy",
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "NumPy": numpy.__version__,
        "torch": "not installed",
    }
    if importlib.util.find_spec("torch") is not None:
        import torch

        from boxwood._torch import attach

        facts["torch"] = torch.__version__
        threads = f"{torch.get_num_threads()} of torch's" if attach.USES_TORCH_THREADS else "the same"
        facts["threads"] += f", {threads} for boxwood.ops"
    return facts


def check(devices: list[str] | None) -> bool:
    try:
        importlib.import_module("boxwood.ops")
    except ModuleNotFoundError as error:
        sys.exit(f"The check's references are written in torch. {error}")
    from boxwood._check import cases, table

    return table.check(cases.all_cases(), devices or table.devices_present())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m boxwood", description="Print what a bug report needs.")
    checking = parser.add_subparsers(dest="command").add_parser("check", help="test every operator on this machine")
    checking.add_argument("--device", nargs="+", help="such as cpu or cuda:1 (default: every device present)")
    args = parser.parse_args()
    for name, fact in report().items():
        print(f"{name:<12}{fact}")
    if args.command == "check" and not check(args.device):
        sys.exit(1)


if __name__ == "__main__":
    main()
