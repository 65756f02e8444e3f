import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cuda import build

ROOT = Path(__file__).parents[2]
MANIFEST = f"""
[package]
name = "dependent"
edition = "2024"

[[bin]]
name = "dependent"
path = '{Path(__file__).with_name("main.rs")}'

[profile.dev]
debug = false

[dependencies]
boxwood = {{ path = '{ROOT}', features = ["cublas"] }}
"""
# It fails to start, with a status that tells which library was taken.
CUBLAS = """
int cublasCreate_v2() { return 1212; }
void cublasDestroy_v2() {}
void cublasSetStream_v2() {}
void cublasGemmStridedBatchedEx() {}
"""


@pytest.mark.parametrize("version", [None, "cuda-12080", "cuda-13000"])
def test_it_builds_with_any_version_of_cuda_and_passes_over_the_stub_of_cublas(version, tmp_path):
    choice = f'cudarc = {{ version = "0.19", features = ["{version}"] }}' if version else ""
    (tmp_path / "Cargo.toml").write_text(MANIFEST + choice)
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    build.stub(tmp_path / "libcublas.so")
    build.small_library(tmp_path / "libcublas.so.12", CUBLAS)
    variables = {
        "CARGO_TARGET_DIR": str(ROOT / "target" / "dependent"),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, [tmp_path, build.library().parent])),
    }
    result = subprocess.run(["cargo", "run"], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    kept, convolved = result.stdout.splitlines()
    assert kept == "[0]"
    assert "cuBLAS failed to start: status 1212" in convolved
