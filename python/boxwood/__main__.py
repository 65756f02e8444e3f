"""`python -m boxwood` prints what a bug report needs."""

import argparse
import importlib.util
import platform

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

        from boxwood.ops import _attach

        facts["torch"] = torch.__version__
        threads = f"{torch.get_num_threads()} of torch's" if _attach.USES_TORCH_THREADS else "the same"
        facts["threads"] += f", {threads} for boxwood.ops"
    return facts


def main() -> None:
    argparse.ArgumentParser(prog="python -m boxwood", description="Print what a bug report needs.").parse_args()
    for name, fact in report().items():
        print(f"{name:<12}{fact}")


if __name__ == "__main__":
    main()
