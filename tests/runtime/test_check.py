"""`python -m boxwood check` passes here, and fails when an operator is wrong."""

import sys
from dataclasses import replace

import pytest
import torch

from boxwood import __main__, ops
from boxwood._check import cases, table
from tests.contract.cases import CASES
from tests.support.processes import python

BY_NAME = {case.name: case for case in cases.all_cases()}


def check_without(package):
    script = f"import runpy, sys; sys.modules['{package}'] = None; runpy.run_module('boxwood', run_name='__main__')"
    return python("-c", script, "check", check=False)


def test_every_operator_passes_without_torchvision():
    result = check_without("torchvision")
    assert result.returncode == 0, result.stdout + result.stderr
    assert {line.split()[0] for line in result.stdout.splitlines() if " ok " in line} == {case.name for case in CASES}


def test_without_torch_it_says_how_to_get_it():
    result = check_without("torch")
    assert result.returncode == 1
    assert "pip install torch" in result.stderr
    assert "Traceback" not in result.stderr


def with_wrong_gradient(output):
    return output + (output - output.detach()) / 50


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        *((name, lambda kept: kept.flip(0), "forward") for name, case in BY_NAME.items() if not case.features),
        *((name, with_wrong_gradient, "backward") for name, case in BY_NAME.items() if case.features),
        ("nms", lambda kept: kept[:-1], "forward"),
        ("roi_align", lambda output: output + output.detach() / 50, "forward"),
        ("roi_align", lambda output: output.index_fill(0, torch.tensor(0), torch.nan), "forward"),
        ("roi_align", lambda output: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_fault_fails_every_cell(name, fault, message, capsys):
    case = BY_NAME[name]
    assert not table.check([replace(case, operator=lambda *args: fault(case.operator(*args)))], ["cpu"])
    printed = capsys.readouterr().out
    assert " ok " not in printed
    assert f"{name} on cpu, float32, contiguous: {message}" in printed


def test_a_fault_in_one_dtype_and_layout_sets_the_exit_status(monkeypatch, capsys):
    def faulty(input, boxes, right=ops.roi_pool, **settings):
        return right(input, boxes, **settings) * (1 + 1e-5 * (input.dtype == torch.float32 and input.stride(1) == 1))

    monkeypatch.setattr(ops, "roi_pool", faulty)
    monkeypatch.setattr(
        cases, "all_cases", lambda every=cases.all_cases: [case for case in every() if "pool" in case.name]
    )
    monkeypatch.setattr(sys, "argv", ["boxwood", "check", "--device", "cpu"])
    with pytest.raises(SystemExit, match="1"):
        __main__.main()
    *_, failure, total = capsys.readouterr().out.splitlines()
    assert failure.startswith("roi_pool on cpu, float32, channels-last")
    assert total == "1 FAILED"


@pytest.mark.parametrize("device", ["cuda:99", "0", "banana", "meta"])
def test_a_device_that_torch_cannot_use(device):
    with pytest.raises(SystemExit, match=f"^torch cannot use --device {device}: [^\n]+$"):
        __main__._check([device])
