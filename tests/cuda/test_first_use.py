"""What happens once in a process: the driver and the card are vetted, and each kernel is compiled alone."""

import re
from collections import Counter
from pathlib import Path

import pytest

from cuda.build import _assembly_faults, cut_to_kernel
from tests.support.processes import python

CUT = Path(__file__).parent / "cut"
SHIPPED = sorted((Path(__file__).parents[2] / "cuda" / "ptx").iterdir())

FRESH_PROCESS = r"""
import pytest
import torch
from boxwood import ops
from tests.cuda import standin
from tests.cuda.host import Host

def call():
    with standin.recorded() as calls:
        assert ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]
    return sum(call.name == "cuModuleLoadData" for call in calls), {call.kernel for call in calls} - {None}

with Host().diverting() as host:
    with standin.setting("version", 11080), pytest.raises(RuntimeError, match=r"driver is too old.*11\.8.*12\.0"):
        call()
    for host.ordinal in range(2):
        with standin.setting("capability", 70), pytest.raises(RuntimeError, match=r"capability 7\.0.*7\.5"):
            call()
        loads, kernels = call()
        assert loads == len(kernels) > 1
        with standin.setting("version", 11080), standin.setting("capability", 70):
            assert call() == (0, kernels)
"""


def kernels(ptx):
    return re.findall(r"\.entry (\w+)", ptx)


@pytest.mark.stand_in
def test_each_card_is_vetted_until_it_passes_and_compiles_each_kernel_once():
    python("-c", FRESH_PROCESS)


def test_a_cut_has_one_kernel_and_what_it_names():
    """`rust_src/cuda/ptx.rs` holds the Rust version to the same pair of files."""
    assert cut_to_kernel((CUT / "whole.ptx").read_text(), "fill") == (CUT / "fill.ptx").read_text()


def test_no_two_kernels_share_a_name():
    counts = Counter(name for path in SHIPPED for name in kernels(path.read_text()))
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("path", [*SHIPPED, CUT / "whole.ptx"], ids=lambda path: path.stem)
def test_the_smallest_cut_assembles(path, tmp_path):
    """The stand-in parses and runs every cut."""
    ptx = path.read_text()
    cuts = {name: cut_to_kernel(ptx, name) for name in kernels(ptx)}
    assert all(kernels(cut) == [name] for name, cut in cuts.items())
    (smallest := tmp_path / path.name).write_text(min(cuts.values(), key=len))
    assert _assembly_faults(smallest, 90) == []
