"""The hardware check's own logic, on made-up steps."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from boxwood import ops
from boxwood._check import cases
from boxwood._check.case import Case, Draw
from scripts import check_large, check_streams
from scripts.hardware.report import MOST_LINES, Report
from scripts.hardware.runner import ROOT, Outcome, run
from scripts.hardware.steps import DEFAULTS, Step, all_steps
from tests.contract.cases import CASES


def running(code, **options):
    return Step("made up", [sys.executable, "-S", "-c", code], **options)


@pytest.mark.parametrize(
    ("step", "summary", "has_failed"),
    [
        (running("pass"), "passed in", False),
        (running("print('Of 3 targets: 1 missed. These are')"), "s. Of 3 targets: 1 missed", False),
        (running("1 / 0"), "FAILED with status 1", True),
        (running("import os; os.kill(os.getpid(), 9)"), "FAILED with status -9", True),
        (running("raise SystemExit('no' + ' such card')", excuse="no such card"), "NOT RUN: no such card", False),
        (running("1 / 0", excuse="no such card"), "FAILED", True),
        (running("1 / 0", obstacle="no tool"), "NOT RUN: no tool", False),
        (running("pass", needs=["absent_package"]), "NOT RUN: needs absent_package", True),
    ],
)
def test_outcome_of_a_step(step, summary, has_failed, tmp_path):
    outcome = run(step, tmp_path, tmp_path / "log", 60)
    assert summary in outcome.summary
    assert outcome.has_failed == has_failed


def test_a_step_that_hangs_is_stopped(tmp_path):
    outcome = run(running("import time; time.sleep(60)"), tmp_path, tmp_path / "log", 0.05)
    assert outcome.summary.startswith("OUT OF TIME")
    assert outcome.has_failed


def test_without_process_groups_taskkill_stops_it(tmp_path, monkeypatch):
    def taskkill(command, **_options):
        assert command[:-1] == ["taskkill", "/F", "/T", "/PID"]
        os.kill(int(command[-1]), signal.SIGTERM)

    monkeypatch.delattr(os, "killpg", raising=False)
    monkeypatch.setattr(subprocess, "run", taskkill)
    test_a_step_that_hangs_is_stopped(tmp_path)


def test_the_report_gathers_runs_of_the_same_build_alone(tmp_path):
    report = partial(Report, tmp_path, steps=all_steps("cuda", brief=False))
    report({"build": "a"}).record("streams", Outcome("first", output=f"{ROOT / 'file'}\n" * 3 * MOST_LINES))
    report({"build": "a"}).record("check", Outcome("second"))
    text = (tmp_path / "report.md").read_text()
    assert text.index("| second |") < text.index("| first |")
    assert str(ROOT) not in text
    assert text.count("./file") == MOST_LINES
    report({"build": "b"}).record("check", Outcome("third"))
    assert "| first |" not in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(("device", "brief"), DEFAULTS)
def test_steps_name_files_that_exist(device, brief):
    steps = all_steps(device, brief)
    assert set(DEFAULTS[device, brief]) <= set(steps)
    assert all(Path(ROOT, word).exists() for step in steps.values() for word in step.command if word.endswith(".py"))


def test_every_operator_that_does_not_wait_is_captured():
    captured = {case.name.split()[0] for case in cases.all_cases() if check_streams.can_be_captured(case)}
    with_kernels = {case.name for case in CASES if case.has_cuda_kernel and not case.length_depends_on_data}
    assert captured == with_kernels | {"resize_masks", "resize_argmax", "letterbox"}  # These run in plain torch.


def test_the_close_calls_of_large_input_fall_on_both_sides_of_the_threshold():
    overlaps = ops.box_iou_rotated(*check_large.close_calls(Draw())[0].chunk(2), aligned=True)
    close = overlaps[(overlaps - 0.5).abs() < 1e-6]
    assert min((close > 0.5).sum(), (close <= 0.5).sum()) > 30


def test_the_check_of_large_input_can_fail():
    case, dtype = check_large.large_cases()[0]
    assert check_large.check(case, "cpu", dtype)
    for wrong in (lambda *tensors: case.operator(*tensors).flip(0), lambda *_: 1 / 0):
        assert not check_large.check(Case("wrong", wrong, case.reference, case.features, case.others), "cpu", dtype)
