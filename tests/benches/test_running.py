"""The benchmark's code for a GPU, as far as a CPU can run it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from benches import __main__ as command
from benches import measure, report, workloads
from benches.measure import Measurement, Settings, Timing, WrongResultError
from benches.plain_kernels import launcher
from benches.results import Result
from benches.row import BOXWOOD, PLAIN, TORCHVISION, Row, Target
from benches.rows import all_rows, training
from benches.verdicts import verdicts
from boxwood._check import workloads as shared
from tests.cuda import standin

SETTINGS = Settings(seed=0, budget=10, least_rounds=1, alone=False, device="cpu")


@pytest.fixture
def _shrunk(monkeypatch):
    for name, value in {"HEIGHT": 128, "WIDTH": 160, "ROIS": 4, "CHANNELS": 4}.items():
        monkeypatch.setattr(shared, name, value)
    monkeypatch.setitem(workloads.DEFORM_CONV, "res3", workloads.Layer(2, 8, 8, 6, 7))
    attention, head = workloads.attention, workloads.detector_head
    monkeypatch.setattr(workloads, "attention", lambda name: attention(name, [(6, 8), (4, 5), (3, 3), (2, 2)]))
    monkeypatch.setattr(workloads, "detector_head", lambda _: head(1))
    anchors = workloads.anchors
    monkeypatch.setattr(workloads, "anchors", lambda: [boxes[:90] for boxes in anchors()])
    for name, (_, *rest) in workloads.NMS.items():
        monkeypatch.setitem(workloads.NMS, name, (50, *rest))
    for name, value in {"MOST_ROUNDS": 1, "QUEUE_ROUNDS": 1, "LONGEST_QUEUE": 2, "SETTLE_SECONDS": 0}.items():
        monkeypatch.setattr(measure, name, value)
    monkeypatch.setattr(measure.gc, "collect", lambda: None)
    monkeypatch.setattr(measure, "peak_memory", lambda *_: None)
    # Only the contestants that a GPU has too.
    monkeypatch.setattr(measure.Contestant, "runs_on", lambda self, _: not (self.cpu_only or self.gpu_only))


@pytest.fixture
def plain_launches(host, monkeypatch):
    """The launcher, with the stand-in for its driver and a side stream for torch's. Tensors go there and back."""
    from benches.gpu_counts.plain import for_the_stand_in  # only where there is a stand-in

    launch, ptx_of, launches = launcher.launch, launcher.ptx_of, []

    def on_copies(kernel, threads, tensors, *numbers, **options):
        assert all(tensor.is_contiguous() for tensor in tensors)
        with host.scope(), standin.current_context(0), standin.recorded() as calls:
            copies = [host.copy_of(tensor.detach()) for tensor in tensors]
            pointers = [SimpleNamespace(data_ptr=partial(int, copy.address)) for copy in copies]
            launch(kernel, threads, pointers, *numbers, **options)
            for copy in copies:
                copy.download()
        launches.extend(call for call in calls if call.kernel)

    stream = SimpleNamespace(device_index=0, cuda_stream=host.stream(0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(launcher, "ptx_of", lambda kernel: for_the_stand_in(ptx_of(kernel)))
    monkeypatch.setattr(launcher, "_driver", standin.driver)
    monkeypatch.setattr(launcher, "launch", on_copies)
    standin.call("cuInit", 0)  # as torch has
    return launches


@pytest.mark.usefixtures("_shrunk")
@pytest.mark.parametrize("row", [row for row in training.ROWS if "16 images" not in row.name], ids=lambda row: row.name)
def test_a_training_row_agrees_with_its_judges(row):
    timings = measure.measure(row.name, SETTINGS).timings
    assert all(timing.queued_seconds and not timing.difference for timing in timings.values())
    contest = row.build()
    result = contest.contestants[0].prepare()()
    if contest.on_cpu:
        assert contest.difference(result, contest.on_cpu()) is None
    else:
        first = result[0] if isinstance(result, tuple) else result
        assert first.dtype == (torch.bfloat16 if "autocast" in row.name else torch.float32)


@pytest.mark.stand_in
@pytest.mark.usefixtures("_shrunk")
@pytest.mark.parametrize(
    "row",
    [row for row in training.ROWS if Target(PLAIN, 2) in row.targets and "16 images" not in row.name],
    ids=lambda row: row.name,
)
def test_the_plain_kernels_agree_with_ours_on_torchs_stream(row, host, plain_launches):
    contest = row.build()
    ours, *_, plain = contest.contestants
    assert (plain.name, plain.gpu_only) == (PLAIN, True)
    assert contest.difference(plain.prepare()(), ours.prepare()()) is None
    with standin.recorded() as calls, standin.current_context(standin.primary_context(0)):
        standin.call("cuStreamSynchronize", host.stream(0))
    (waited,) = (call for call in calls if call.name == "cuStreamSynchronize")
    assert {call.stream for call in plain_launches} == {waited.stream}


@pytest.mark.stand_in
def test_the_ptx_of_the_plain_kernels_is_current():
    """If it is not, run `make ptx`."""
    from benches.plain_kernels.build import committed  # only where there is a compiler

    assert [module.path.name for module in committed() if not module.is_current()] == []


def test_the_cpu_runs_training_rows_only_when_asked(monkeypatch):
    def chosen(*words):
        monkeypatch.setattr("sys.argv", ["benches", *words])
        args = command.parse_arguments()
        return {row.is_training for row in command.choose(args.filters, args.against, args.training)}

    assert chosen("--device", "cpu") == {False}
    assert chosen("--device", "cpu", "--training") == {True}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert chosen() == {False, True}
    assert chosen("--no-training") == {False}


def test_queued_calls_have_a_column_and_a_target_of_their_own():
    ours = Timing("ours", 1e-3, 1, None, None, queued_seconds=0.8e-3)
    theirs = replace(ours, role="peer", seconds=3e-3, queued_seconds=1.2e-3)
    row = all_rows()["training nms of 1,000 boxes"]
    result = Result("", "", {2: Measurement({BOXWOOD: ours, TORCHVISION: theirs}, 0)}, "cuda")
    assert [(round(each.reached, 2), each.outcome) for each in verdicts(row, result)] == [(3, "met"), (1.5, "missed")]
    header, first, *_ = report.terminal(row, result).strip().splitlines()
    assert header.split()[-2:] == ["latency", "queued"]
    assert first.split()[:5] == [BOXWOOD, "1.00", "ms", "0.800", "ms"]


def test_a_row_that_fails_costs_no_other_row(monkeypatch):
    errors = {"wrong": WrongResultError(), "raises": RuntimeError(), "too large": torch.OutOfMemoryError()}
    started = []

    def start_workers(counts):
        started.append({count: ThreadPoolExecutor(1) for count in counts})
        return started[-1]

    def made_up(name, _settings):
        if name in errors:
            raise errors[name]
        return Measurement({BOXWOOD: Timing("ours", 1, 1, None, None)}, 0)

    monkeypatch.setattr(command, "start_workers", start_workers)
    monkeypatch.setattr(command, "measure", made_up)
    monkeypatch.setattr(command, "describe_setup", str)
    results, failed = command.run([Row(name, None, []) for name in [*errors, "last"]], [2], SETTINGS)
    assert ([row.name for row, _ in results], failed, len(started)) == (["last"], ["wrong", "raises"], 3)
