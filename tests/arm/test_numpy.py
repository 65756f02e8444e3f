"""Every NumPy operator at the level `neon`, on the contract's awkward and large input, against its reference."""

import os
import pickle
import shlex
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.contract.case import map_tensors
from tests.contract.cases import CASES
from tests.contract.oracle import Oracle
from tests.support.settings import reseed

BY_NAME = {case.name: case for case in CASES}
# The seeds for float16, float64 and float32. NumPy has no bfloat16.
DRAWS = [(case.name, key, seed) for case in CASES for key in case.awkward for seed in (0, 2, 3)]
DRAWS += [(case.name, "large", None) for case in CASES]


def arguments_of(name, key, seed):
    reseed(0)
    drawn = BY_NAME[name].large() if seed is None else BY_NAME[name].awkward_draw(key, seed)
    return map_tensors(lambda tensor: tensor.float() if tensor.dtype == torch.bfloat16 else tensor, drawn)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    calls, outcomes = (tmp_path_factory.mktemp("arm") / name for name in ("calls", "results"))
    calls.write_bytes(pickle.dumps({draw: map_tensors(torch.Tensor.numpy, arguments_of(*draw)) for draw in DRAWS}))
    python = shlex.split(os.environ["BOXWOOD_ARM_PYTHON"])
    subprocess.run([*python, Path(__file__).with_name("replay.py"), calls, outcomes], check=True)
    level, found = pickle.loads(outcomes.read_bytes())
    assert level == "neon"
    return found


@pytest.mark.parametrize("draw", DRAWS, ids=str)
def test_result(draw, results):
    case, arguments = BY_NAME[draw[0]], arguments_of(*draw)
    outputs = [torch.from_numpy(array.copy()) for array in tree_leaves(results[draw])]
    if draw[2] is None:
        # The references would take minutes, and the other tests vouch for this machine's kernels.
        torch.testing.assert_close(outputs, tree_leaves(case.function(**arguments)), rtol=1e-4, atol=1e-4)
    else:
        Oracle(case, arguments).check_outputs(outputs)
