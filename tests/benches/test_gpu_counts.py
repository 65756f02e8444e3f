"""The counts on the stand-in run, and can fail."""

import sys
from dataclasses import replace

import pytest

from benches.gpu_counts import __main__ as counts
from benches.gpu_counts.jobs import overlap

pytestmark = pytest.mark.stand_in

JOB = overlap.JOBS[0]


def outcome(job, monkeypatch):
    monkeypatch.setattr(counts, "all_jobs", lambda: [job])
    monkeypatch.setattr(counts, "MOST_SECONDS_TO_COMPILE", float("inf"))  # That one is a time.
    monkeypatch.setattr(sys, "argv", ["counts"])
    with pytest.raises(SystemExit) as stopped:
        counts.main()
    return stopped.value.code


def test_a_job_that_meets_its_targets(monkeypatch):
    assert not outcome(JOB, monkeypatch)


def test_each_miss_is_named(monkeypatch, capsys):
    assert outcome(replace(JOB, share_of_instructions=0.1, most_registers=8, most_bytes=8), monkeypatch) == 1
    missed = capsys.readouterr().out.partition("missed:")[2]
    assert all(what in missed for what in ("instructions", "registers", "working memory"))


def test_different_results_stop_it(monkeypatch):
    def wrong(images):
        rivals = JOB.build(images)
        return replace(rivals, ours=lambda: 1.01 * rivals.ours())

    assert "different results" in outcome(replace(JOB, build=wrong), monkeypatch)
