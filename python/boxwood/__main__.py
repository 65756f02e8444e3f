"""The command line. `boxwood` alone prints what a bug report needs, and its commands are `run` and `check`."""

import argparse
import importlib.util
import platform
import sys
import warnings

import boxwood
from boxwood import _native, _run


def _report() -> dict[str, str]:
    import numpy

    facts = {
        "boxwood": boxwood.__version__,
        "SIMD level": f"{boxwood.simd_level()} (this CPU has {', '.join(_native.simd_levels())})",
        "threads": f"{_native.rayon_threads()} for boxwood.numpy",
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "NumPy": numpy.__version__,
        "torch": "not installed",
        "torchvision": "not installed",
    }
    if importlib.util.find_spec("torch") is not None:
        import torch

        from boxwood._torch import attach

        facts["torch"] = torch.__version__
        threads = f"{torch.get_num_threads()} of torch's" if attach.USES_TORCH_THREADS else "the same"
        facts["threads"] += f", {threads} for boxwood.ops"
        if importlib.util.find_spec("torchvision") is not None:
            facts["torchvision"] = _torchvision()
    return facts


def _torchvision() -> str:
    from boxwood._integrations.torchvision import extension

    try:
        with warnings.catch_warnings(), extension.mended():
            warnings.simplefilter("ignore")
            import torchvision
    except Exception as error:
        return f"it cannot be imported: {error!r}"
    return f"{torchvision.__version__}; {extension.state()}"


def _check(devices: list[str] | None) -> bool:
    try:
        importlib.import_module("boxwood.ops")
    except ModuleNotFoundError as error:
        sys.exit(f"The check's references are written in torch. {error}")
    import torch

    from boxwood._check import cases, table

    for device in devices or ():
        try:
            torch.zeros(1, device=device).item()
        except Exception as error:
            sys.exit(f"torch cannot use --device {device}: {str(error).splitlines()[0]}")
    return table.check(cases.all_cases(), devices or table.devices_present())


def _check_speed(devices: list[str] | None, facts: dict[str, str]) -> bool:
    if sys.modules.get("torchvision"):
        from boxwood._integrations.torchvision import extension

        if not extension._faults:  # Or its kernels would be ours.
            from boxwood._check import speed

            return speed.check(devices, facts)
    sys.exit(f"--speed needs a working torchvision to compare with. torchvision: {facts['torchvision']}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="boxwood", description="Without a command, print what a bug report needs.")
    commands = parser.add_subparsers(dest="command")
    about = "run a command, and patch the libraries that boxwood knows in each of its Python processes"
    running = commands.add_parser(
        "run",
        help=about,
        description=about,
        usage="boxwood run [-h] [--cuda] [--report] COMMAND...",
        allow_abbrev=False,
    )
    running.add_argument("--cuda", action="store_true", help="use boxwood's kernels for CUDA tensors too")
    running.add_argument("--report", action="store_true", help="print at the end which calls boxwood took")
    running.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="such as: python train.py --fast")
    checking = commands.add_parser("check", help="test every operator on this machine")
    checking.add_argument("--device", nargs="+", help="such as cpu or cuda:1 (default: every device present)")
    about = "instead, time torchvision with and without the patch (default device: the first GPU, or else the CPU)"
    checking.add_argument("--speed", action="store_true", help=about)
    running.set_defaults(refuse=running.error)
    return parser


def main() -> None:
    args = _parser().parse_args()
    if args.command == "run":
        words = args.words[1:] if args.words[:1] == ["--"] else args.words
        if not (words and words[0]):
            args.refuse("a command is needed, as in: boxwood run python train.py")
        _run.run(words, args.cuda, args.report)
    if args.command == "check" and args.speed:
        sys.exit(0 if _check_speed(args.device, _report()) else 1)
    for name, fact in _report().items():
        print(f"{name:<12}{fact}")
    if args.command == "check" and not _check(args.device):
        sys.exit(1)


if __name__ == "__main__":
    main()
