"""The speed-up that many cores would allow, and the trace that it comes from."""

import pytest
import torch

from benches.cores import JOB_SECONDS, Trace, fastest, makespan, trace_once
from boxwood import _native, ops


def test_a_free_core_takes_the_next_task():
    assert [makespan([1, 1, 1, 1, 4], cores) for cores in (1, 2, 4, 8)] == [8, 6, 5, 4]


def test_serial_parts_and_jobs_add_up():
    trace = fastest([Trace([1, 9, 3], [[2, 7], [5]]), Trace([4, 2, 3], [[8, 2], [4]])])
    assert trace.seconds(1) == 6 + 4 + 4
    assert trace.seconds(2) == pytest.approx(6 + 2 + 4 + 2 * JOB_SECONDS, abs=1e-9)


def test_a_trace_has_each_task_of_each_parallel_job():
    boxes, scores = torch.tensor([0.0, 0, 1, 1]).expand(5, 20_000, 4), torch.rand(5, 20_000, 2)
    trace = trace_once(lambda: ops.multiclass_nms(boxes, scores, 0.5, 1), 2)
    assert ([len(job) for job in trace.jobs], len(trace.serial)) == ([5], 2)
    assert min(*trace.serial, *trace.jobs[0]) > 0


def test_an_error_ends_the_recording():
    with pytest.raises(ZeroDivisionError):
        _native.time_tasks(lambda: 1 / 0, 2)
    assert _native.time_tasks(lambda: None, 2)[1] == []
