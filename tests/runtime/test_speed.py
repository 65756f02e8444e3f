"""`python -m boxwood check --speed`, on shrunken input. Nothing here depends on how long a call takes."""

import math
import sys
from types import SimpleNamespace

import pytest
import torch
import torchvision

from boxwood import __main__
from boxwood._check import speed, workloads
from boxwood._integrations import counts
from boxwood._integrations.torchvision import extension, kernels, patching
from tests.support.processes import python

CPU = torch.device("cpu")
BOXES = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]])
NMS = speed.Job("nms", "", torchvision.ops.nms, [BOXES, torch.tensor([0.5, 0.9, 0.7]), 0.5])
POOL = speed.Job("roi_align", "", torchvision.ops.roi_align, [torch.ones(1, 1, 9, 9), [BOXES], 2], 1)

UNDER_RUN = """
import torch, torchvision
from boxwood._check import speed

def taken_by_boxwood():
    before = speed._patched_calls()[""]
    kept = torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    sides.append(speed._patched_calls()[""] - before)
    return kept

sides = []
taken_by_boxwood()
assert sides.pop() == 1
speed.jobs = lambda *_: [speed.Job("nms", "", taken_by_boxwood, [])]
speed.MOST_ROUNDS, speed.TURN_SECONDS, speed.SECONDS = 3, 1e-9, 1e6
assert speed.check(["cpu"], {})
assert sides == [0, 1, 0, 1, 1, 0, 0, 1], sides
"""


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    for name, value in {"CPU_CUT": 50, "MOST_ROUNDS": 1, "SECONDS": 1e6}.items():
        monkeypatch.setattr(speed, name, value)
    monkeypatch.setattr(workloads, "CHANNELS", 2)
    monkeypatch.setitem(workloads.NMS, "proposals", (200, *workloads.NMS["proposals"][1:]))


def status_of_command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["boxwood", "check", "--speed", *words])
    with pytest.raises(SystemExit) as ending:
        __main__.main()
    return ending.value.code


def test_it_times_all_that_the_patch_replaces(monkeypatch, capsys):
    monkeypatch.setattr(counts, "_counters", {})
    assert status_of_command(monkeypatch, "--device", "cpu") == 0
    taken = {name for name, reasons in counts.in_this_process("torchvision").items() if reasons[""]}
    # The row of `roi_align` is only for a GPU in deterministic mode, and reaches the same kernel.
    rows = {row.name for row in patching.ROWS if row.ours and not row.where.endswith(":roi_align")}
    assert taken == rows | {f"torchvision::{name}" for name in patching._NAMES}
    lines = capsys.readouterr().out.splitlines()
    _, _, *table = (line.split("|")[1:-1] for line in lines if line.startswith("|"))
    untimed = [cells[0].strip() for cells in table if not cells[-1].endswith("x ")]
    assert {len(cells) for cells in table} == {5}
    assert untimed == ([] if hasattr(torch.ops.torchvision, "box_iou_rotated") else ["box_iou, rotated"])
    assert lines[-1].startswith(f"**Of {len(table)} rows, {len(table) - len(untimed)} were timed")
    assert any(line.startswith(f"- torch: {torch.__version__}") for line in lines)


def test_under_boxwood_run_one_side_is_torchvisions_and_the_sides_take_turns():
    python("-m", "boxwood", "run", sys.executable, "-c", UNDER_RUN)


@pytest.mark.parametrize(
    ("job", "name", "fault", "note"),
    [
        (NMS, "nms", lambda kept: kept[:-1], "FAILED: the results differ"),
        (NMS, "nms", lambda kept: 1 / 0, "FAILED: ZeroDivisionError"),
        (POOL, "roi_align", lambda output: output * torch.nan, "FAILED: the results differ"),
        (POOL, "_roi_align_backward", lambda gradient: 1.1 * gradient, "FAILED: the results differ"),
    ],
)
def test_a_fault_is_a_no(job, name, fault, note, monkeypatch, capsys):
    monkeypatch.setitem(kernels.KERNELS, name, lambda *args, right=kernels.KERNELS[name]: fault(right(*args)))
    monkeypatch.setattr(speed, "jobs", lambda *_: [job])
    assert status_of_command(monkeypatch, "--device", "cpu") == 1
    printed = capsys.readouterr().out
    assert note in printed
    assert f"**Do not use `boxwood run`: boxwood failed in {job.name}" in printed


@pytest.mark.parametrize(
    ("function", "deadline", "note"),
    [
        (torchvision.ops.box_iou, -math.inf, "not timed: the minute is over"),
        (lambda *_: 1 / 0, math.inf, "not timed: torchvision raised ZeroDivisionError: division by zero"),
        (
            lambda *boxes: torchvision.ops.distance_box_iou_loss(*boxes, eps=0.1),
            math.inf,
            "left to torchvision: its eps could show, as on normalised boxes",
        ),
    ],
)
def test_a_row_without_times_says_why(function, deadline, note):
    outcome = speed._measure(speed.Job("name", "size", function, [BOXES, BOXES]), CPU, False, deadline)
    assert outcome == speed.Outcome("name", "size", note=note)


@pytest.mark.parametrize(
    ("gains", "ending"),
    [
        ([2, 2, 0.95], "faster in 2 and slower in 0. Pass `--cuda`."),
        ([2, 2, 0.5], "Pass `--cuda`, unless your model spends its time in: row 2."),
        ([2, 0.5, 0.5], "Do not pass `--cuda`, unless your model spends its time in: row 0."),
        ([1.05], "Do not pass `--cuda`."),
        ([], "Nothing was timed, for the reasons in the table. Do not pass `--cuda`."),
    ],
)
def test_verdict(gains, ending):
    outcomes = [speed.Outcome(f"row {nth}", "", [gain, 1]) for nth, gain in enumerate(gains)]
    assert speed.verdict(outcomes, "cuda").endswith(ending)


def test_the_clock_waits_for_the_card_before_each_reading(monkeypatch):
    events, card = [], torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "synchronize", events.append)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: events.append("read") or len(events)))
    assert speed._seconds(lambda: events.append("call"), card, 2) == 2
    assert events == [card, "read", "call", "call", card, "read"]


@pytest.mark.parametrize("device", ["cuda:99", "cuda:x", "mps"])
def test_a_device_that_it_cannot_time(device, monkeypatch):
    assert f"{device} is neither" in status_of_command(monkeypatch, "--device", device)


def test_a_torchvision_without_cuda_kernels(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(speed.private, "has_kernel", lambda _, key: key != "CUDA")
    assert "has no CUDA kernels" in status_of_command(monkeypatch, "--device", "cuda")


def test_a_torchvision_whose_kernels_boxwood_supplies(monkeypatch):
    monkeypatch.setattr(extension, "_faults", ["its extension does not load"])
    assert "needs a working torchvision to compare with. torchvision: " in (message := status_of_command(monkeypatch))
    assert "its extension does not load" in message


def test_without_torchvision(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    assert status_of_command(monkeypatch).endswith("torchvision: not installed")
