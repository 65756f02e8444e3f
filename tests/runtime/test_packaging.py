"""What the package needs, exports and says about itself."""

import importlib.metadata
import importlib.resources
import inspect
import pickle
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torchvision

import boxwood
from boxwood import __main__, _native, ops
from tests.contract.cases import CASES
from tests.support.processes import python
from tests.support.settings import SIMD_LEVELS, simd_level

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"
PUBLIC = {name: value for name, value in vars(ops).items() if callable(value) and not name.startswith("_")}


def test_version_is_the_distributions():
    assert boxwood.__version__ == importlib.metadata.version("boxwood")


def test_numpy_is_the_only_required_dependency():
    required = [entry for entry in importlib.metadata.requires("boxwood") if "extra" not in entry]
    assert [re.match(r"[\w-]+", entry)[0] for entry in required] == ["numpy"]
    assert "torch" in importlib.metadata.metadata("boxwood").get_all("Provides-Extra")


def test_extension_links_no_torch_library():
    assert not re.search(rb"lib(torch|c10)\w*\.so\0", Path(_native.__file__).read_bytes())


@pytest.mark.parametrize(
    ("feature", "versions"), [("cublas", []), ("python", ["cuda-12000"]), ("libtorch", ["cuda-12000"])]
)
def test_only_a_finished_library_chooses_a_version_of_cuda(feature, versions):
    """A crate that depends on ours and chose another would not compile. `tests/dependent` builds such crates."""
    command = ["cargo", "tree", "--locked", "--edges", "normal", "--features", feature, "--format", "{p} {f}"]
    tree = subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8")
    assert re.findall(r"cuda-\d+", tree) == versions


@pytest.mark.parametrize("name", ["py.typed", "_native.pyi"])
def test_types_are_shipped(name):
    assert (importlib.resources.files("boxwood") / name).is_file()


def test_numpy_functions_never_import_torch():
    script = """
import sys, boxwood, boxwood.numpy
assert boxwood.numpy.nms([[0, 0, 1, 1]] * 2, [0.5, 0.9], 0.5).tolist() == [1]
assert boxwood.numpy.roi_align([[[[3.0]]]], [[0, 0, 0, 1, 1]], 1).tolist() == [[[[3.0]]]]
assert "torch" not in sys.modules
"""
    python("-c", script)


def test_ops_without_torch_say_how_to_get_it():
    error = python("-c", WITHOUT_TORCH + "import boxwood.ops", check=False).stderr.splitlines()[-1]
    assert re.match(r"(Import|ModuleNotFound)Error: .*\[torch\]", error)


def test_report(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["boxwood"])
    __main__.main()
    report = capsys.readouterr().out
    for fact in (boxwood.__version__, boxwood.simd_level(), "threads", torch.__version__, "its extension loads"):
        assert fact.lower() in report.lower()


def test_report_without_torch():
    report = python("-c", WITHOUT_TORCH + "import runpy; runpy.run_module('boxwood', run_name='__main__')").stdout
    assert boxwood.__version__ in report


@pytest.mark.parametrize("level", SIMD_LEVELS)
def test_simd_level_can_be_forced(level):
    assert python("-c", "import boxwood; print(boxwood.simd_level())", BOXWOOD_SIMD=level).stdout.strip() == level
    with simd_level(level):
        assert boxwood.simd_level() == level


@pytest.mark.parametrize("level", ["turbo", "avx2" if "neon" in SIMD_LEVELS else "neon"])
def test_unknown_or_unavailable_simd_level_fails_at_import(level):
    error = python("-c", "import boxwood", check=False, BOXWOOD_SIMD=level).stderr
    assert "BOXWOOD_SIMD" in error
    assert level in error
    assert "panic" not in error.lower()


def test_input_error_is_caught_as_either_kind_and_crosses_processes():
    error = pickle.loads(pickle.dumps(boxwood.InputError("boxes")))
    assert type(error) is boxwood.InputError
    assert isinstance(error, ValueError)
    assert isinstance(error, RuntimeError)


def test_every_function_has_a_contract_case():
    assert {name for name, value in PUBLIC.items() if inspect.isfunction(value)} == {case.name for case in CASES}


@pytest.mark.parametrize("name", [name for name in PUBLIC if hasattr(torchvision.ops, name)])
def test_names_order_and_defaults_are_torchvisions(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ops, torchvision.ops))
    assert [(p.name, p.default) for p in ours][: len(theirs)] == [(p.name, p.default) for p in theirs]
