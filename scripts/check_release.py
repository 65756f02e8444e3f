"""Install boxwood as a user would, into clean environments outside the checkout.

`installs` tries the wheel, the sdist and the committed tree as a git URL, each with NumPy alone, and checks that mypy
sees the types. `versions` runs the tests against the one wheel on several versions of Python and torch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = [sys.executable, "-m", "uv", "--quiet"]
# Python and torch. An empty version is the newest.
VERSIONS = [("3.10", "2.9"), ("3.12", "2.11"), ("3.13", "")]
TEST_PACKAGES = ["hypothesis", "pytest", "pytest-xdist", "setuptools", "shapely", "torchvision"]
# These need onnxscript, transformers or the demo's packages, whose own demands on torch are not under test.
LEFT_OUT = ["integrations/onnx", "integrations/test_transformers.py", "integrations/test_tiled_detection.py"]
LEFT_OUT += ["runtime/test_docs.py"]
# These need other libraries as oracles, or as holders of input.
LEFT_OUT += ["ops/masks/test_bits_oracles.py", "ops/masks/test_paste_masks.py", "ops/roi/test_crop_boxes.py"]
LEFT_OUT += ["ops/test_box_formats.py", "ops/roi/test_letterbox.py", "ops/masks/runs"]
LEFT_OUT += [f"integrations/test_{name}.py" for name in ("label_photograph", "losses", "masks", "yolo_detections")]
LEFT_OUT += ["contract/test_containers.py", "integrations/test_ultralytics.py", "integrations/mmcv"]
# These test the stand-in driver and the kernels' source, not the wheel. They need ptxas, or another NVRTC than the one
# that old versions of torch pin.
LEFT_OUT += ["cuda/test_harness.py", "cuda/test_committed_ptx.py", "benches/test_gpu_counts.py"]
LEFT_OUT += ["cuda/test_first_use.py::test_the_smallest_cut_assembles"]
LEFT_OUT += ["benches/test_running.py::test_the_ptx_of_the_plain_kernels_is_current"]
# This tests a reference, not the wheel, against a function that in older versions fails on an empty mask.
LEFT_OUT += ["contract/test_values.py::test_reference_agrees_with_peer[masks_to_boxes"]
# These start programs that import Ultralytics.
LEFT_OUT += ["integrations/test_run.py::test_asking_whether_a_library", "integrations/test_run.py::test_a_program_"]

MAIN_JOB = """
import importlib.util
import numpy as np
from boxwood.numpy import nms, roi_align

assert importlib.util.find_spec("torch") is None
boxes = np.array([[0, 0, 4, 4], [0, 0, 4, 5], [4, 4, 8, 8]], np.float32)
keep = nms(boxes, [0.5, 0.9, 0.7], 0.5)
assert keep.tolist() == [1, 2]
crops = roi_align(np.full((1, 3, 9, 9), 2, np.float32), [boxes[keep]], 7)
assert crops.shape == (2, 3, 7, 7) and np.allclose(crops, 2)
"""
MISUSE = 'from boxwood.numpy import nms\n\nnms([], [], "half")\n'


def environment(folder: Path, python: str, *requirements: str) -> str:
    subprocess.run([*UV, "venv", "--python", python, folder], check=True, cwd=folder.parent)
    subprocess.run([*UV, "pip", "install", "--python", folder, *requirements], check=True, cwd=folder.parent)
    return str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def installs(wheel: Path, scratch: Path) -> dict[str, bool]:
    (sdist,) = wheel.parent.glob("*.tar.gz")
    outcomes = {}
    for name, source in {"wheel": str(wheel), "sdist": str(sdist), "git": f"git+{ROOT.as_uri()}"}.items():
        python = environment(scratch / name, sys.executable, source)
        outcomes[name] = subprocess.run([python, "-c", MAIN_JOB], cwd=scratch).returncode == 0
        mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "-c"]
        right, wrong = (subprocess.run([*mypy, code], cwd=scratch, capture_output=True) for code in (MAIN_JOB, MISUSE))
        outcomes[f"{name}, types"] = right.returncode == 0 and b"[arg-type]" in wrong.stdout
    return outcomes


def versions(wheel: Path, scratch: Path, pairs: list[tuple[str, str]], tests: list[str]) -> dict[str, bool]:
    outcomes = {}
    for python_version, torch_version in pairs:
        torch = f"torch=={torch_version}.*" if torch_version else "torch"
        python = environment(scratch / f"torch{torch_version}", python_version, str(wheel), torch, *TEST_PACKAGES)
        ignored = [f"--{'deselect' if '::' in name else 'ignore'}=tests/{name}" for name in LEFT_OUT]
        # Each worker imports torch again, which takes longer than a few chosen files do.
        chosen = tests or ["-n", "auto", "--maxprocesses", "4"]
        command = [python, "-m", "pytest", "-q", "--tb=short", *ignored, *chosen]
        # uv compiles no bytecode, so the first import must be free to keep its own.
        variables = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
        status = subprocess.run(command, cwd=ROOT, env=os.environ | variables).returncode
        outcomes[f"Python {python_version}, {torch}"] = status == 0
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["installs", "versions"])
    parser.add_argument("wheel", type=Path, help="boxwood's wheel, with the sdist beside it for `installs`")
    parser.add_argument("--only", nargs=2, metavar=("PYTHON", "TORCH"), help="one pair of versions")
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="default: all")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.check == "installs":
            outcomes = installs(args.wheel.resolve(), Path(scratch))
        else:
            outcomes = versions(args.wheel.resolve(), Path(scratch), [args.only] if args.only else VERSIONS, args.tests)
    for name, passed in outcomes.items():
        print(f"{name:<32} {'passed' if passed else 'FAILED'}")
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
