"""Work out what many cores would gain on each long row, from the times of its tasks on one thread."""

import argparse
import heapq
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from boxwood import _native

from .__main__ import choose
from .clock import CLOCKS
from .results import TARGET_THREADS
from .row import BOXWOOD, Call
from .text import milliseconds, table

CORES = [8, 32]
# A shorter row has too little work for many cores.
LONG_SECONDS = 0.005
# To start the workers of one parallel job and to wait for them.
JOB_SECONDS = 10e-6
ROUNDS = 5


@dataclass(frozen=True)
class Trace:
    """A call on one thread. It is serial outside its `jobs`, each of which has the seconds of its tasks, in order."""

    serial: Sequence[float]
    """Before each job, and after the last."""
    jobs: Sequence[Sequence[float]]

    def seconds(self, cores: int) -> float:
        starting = JOB_SECONDS * len(self.jobs) if cores > 1 else 0
        return sum(self.serial) + starting + sum(makespan(tasks, cores) for tasks in self.jobs)


def makespan(tasks: Sequence[float], cores: int) -> float:
    """The time until all are done, if whichever core is free first takes the next task, as in the executor."""
    free_at = [0.0] * cores
    for seconds in tasks:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def trace_once(call: Call, threads: int) -> Trace:
    end, jobs = _native.time_tasks(call, threads)
    edges = [0.0, *(moment for job in jobs for moment in (job[0], job[-1])), end]
    serial = [after - before for before, after in zip(edges[::2], edges[1::2], strict=True)]
    return Trace(serial, [[after - before for before, after in itertools.pairwise(job)] for job in jobs])


def fastest(rounds: Sequence[Trace]) -> Trace:
    """Each part's least time, or an interruption of a short task would pass for a long task."""

    def least(lists: Iterable[Sequence[float]]) -> list[float]:
        return [min(times) for times in zip(*lists, strict=True)]

    jobs = zip(*(each.jobs for each in rounds), strict=True)
    return Trace(least(each.serial for each in rounds), [least(job) for job in jobs])


def trace(call: Call) -> dict[int, Trace]:
    """For each number of cores, because a few kernels cut their work by it, which may add to the work."""
    rounds = [{cores: trace_once(call, cores) for cores in (1, *CORES)} for _ in range(ROUNDS)]
    return {cores: fastest([each[cores] for each in rounds]) for cores in rounds[0]}


def describe(traced: Trace) -> str:
    def job(tasks: Sequence[float]) -> str:
        return f"{len(tasks):6} tasks {1e3 * sum(tasks):8.2f} ms, the longest {1e3 * max(tasks):.3f}"

    serial = [f"      serial {1e3 * seconds:8.2f} ms" for seconds in traced.serial]
    return "\n".join([*itertools.chain(*zip(serial, map(job, traced.jobs), strict=False)), serial[-1]])


def is_long(call: Call) -> bool:
    """On the threads of the benchmark's targets."""
    torch.set_num_threads(TARGET_THREADS)
    seconds = min(CLOCKS["cpu"](call)[0] for _ in range(ROUNDS))
    torch.set_num_threads(1)
    time.sleep(0.05)  # Until the other workers have stopped spinning.
    return seconds > LONG_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.cores", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="as for the benchmark")
    parser.add_argument("--jobs", action="store_true", help="also list each row's jobs, however short the row is")
    args = parser.parse_args()
    lines = []
    for row in choose(args.filters, None, False):
        torch.manual_seed(0)
        call = next(each for each in row.build().contestants if each.name == BOXWOOD).prepare()
        if not (is_long(call) or args.jobs):
            continue
        traces = trace(call)
        alone, most = traces[1].seconds(1), traces[max(CORES)]
        speedups = {cores: min(alone / traces[cores].seconds(cores), cores) for cores in CORES}
        serial = f"{sum(most.serial) / most.seconds(1):.1%}"
        lines.append([f"`{row.name}`", milliseconds(alone), serial, *(f"{each:.1f}x" for each in speedups.values())])
        if args.jobs:
            print(row.name, describe(most), sep="\n", flush=True)
    print(table(["Row", "One thread, ms", "Serial", *(f"{cores} cores" for cores in CORES)], lines))


if __name__ == "__main__":
    main()
