"""torch may drop or rename any of its private names, and boxwood must survive that."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import boxwood
from boxwood._torch import private

ESSENTIAL = ("forward:", "inference:", "backward:")
SOURCES = [path for path in Path(boxwood.__file__).parent.rglob("*.py") if path != Path(private.__file__)]


def test_forward_and_backward_survive_without_each_name_and_nothing_is_silently_wrong():
    command = [sys.executable, Path(__file__).with_name("hiding.py"), *private.NAMES]
    by_name = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    whole = by_name.pop("")
    assert [use for use, outcome in whole.items() if isinstance(outcome, str)] == []
    for name, outcomes in by_name.items():
        for use, outcome in outcomes.items():
            if use.startswith(ESSENTIAL) or not isinstance(outcome, str):
                assert outcome == pytest.approx(whole[use], rel=1e-12), (name, use)
    # Or hiding has no effect.
    assert "NotImplementedError" in by_name["torch.autograd.forward_ad:_current_level"]["dual numbers: nonlinear"]
    assert "_ExcludeDispatchKeyGuard" in by_name["torch._C:_ExcludeDispatchKeyGuard"]["patch: linear"]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names_in(source):
    """Private names that are imported from torch, or are attributes of anything but the module's own objects."""
    tree = ast.parse(source)
    own = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr not in own:
            yield from filter(is_private, [node.attr])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                yield from filter(is_private, parts if parts[0] == "torch" else [])


def test_no_other_file_has_a_private_name():
    not_torchs = {"_apply", "_forget_all_but", "_hold", "_exit"}  # The handle of a patch has these, and `os` the last.
    not_torchs |= {"_faults", "_of", "_on_interpolate", "_painted", "_runs"}  # Other files of boxwood have these.
    not_torchs |= {"_replace", "_process_batch", "_load_cv_utils_kernel_once"}  # A named tuple, and two libraries.
    not_torchs |= {"_get_predictions_permutation_indices"}  # Mask2Former's loss has it.
    found = {(path.name, name) for path in SOURCES for name in private_names_in(path.read_bytes())}
    assert {entry for entry in found if entry[1] not in not_torchs} == set()


@pytest.mark.parametrize(
    "source", ["torch._C.foo", "import torch._dynamo", "from torch.utils import _pytree", "library._destroy()"]
)
def test_private_names_are_found(source):
    assert list(private_names_in(source))
