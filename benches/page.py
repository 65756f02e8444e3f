"""Results as a page of the docs."""

from .report import tally
from .results import Result
from .row import BEST_PEER, BOXWOOD, Row
from .text import figure, table

CPU_METHOD = """\
Each time is the median of up to 31 interleaved rounds of the public Python call, allocation included. A parallel torch
operation runs just before each call, as it would in a model. On the CPU, a call of under 0.1 s is rehearsed before
each round, so that it does not pay for pages that a virtual machine has handed back. Slow contestants get fewer rounds,
and one that takes seconds gets one.

Input is contiguous float32 unless the contestant's name says otherwise. Ratios are taken within one
run, and carry over to other machines better than milliseconds do.

Results are first compared with the first peer's. A peer that differs is marked, and still counts towards the best peer.
OpenVINO reuses its output buffer, which spares it the page faults that the others pay.

Peak memory is the rise in resident memory during one call of boxwood from a fresh thread, result included. It resolves
1 MB, and reads low when an allocator reuses pages that it already holds. It never reads below the size of the
result's non-zero elements."""
GPU_METHOD = """\
Each time is the median of interleaved rounds of the public Python call on contiguous float32 input, between two events
on an idle device, so allocation and launch are included. A queued time is that of each of up to 200 calls that do not
wait for one another, as in training. An "autocast" row has bfloat16 features, and runs every contestant under
`torch.autocast`. Results are first compared with the first peer's or, for NMS and rotated RoIs at training sizes, with
the CPU's. Peak memory is the rise in torch's allocator during boxwood's call, result included."""
RULE = """\
A target is missed when the result falls short of it by more than the noise of the run. A smaller gap is "within noise",
which does not count as met. The noise of a time is twice the interquartile range of its rounds, as a share of their
median, divided by the square root of their number. The noise of a ratio, shown after ±, is the root of the sum of the
squares of its two times' noise. Memory, and a time from a single round, get no allowance."""


def page(results: list[tuple[Row, Result]], chart: str, device: str) -> str:
    on_cpu = device == "cpu"
    where = "on two CPU threads" if on_cpu else "on a GPU"
    sections = [
        "# Benchmarks" if on_cpu else "# Benchmarks on a GPU",
        "<!-- Written by `python -m benches`, with --write or --redraw. Do not edit. -->",
        f"How many times as fast boxwood is as its peers, {where}. There is also a [chart]({chart}), "
        "and the [method](#method) and the [machine](#machine) are at the end.",
        table(
            ["Workload", "Row", "Against the usual way", "Against the fastest other peer"],
            (_headline(row, result) for row, result in results if row.headline and result.baseline),
        ),
        "## Targets",
        RULE,
        tally(results),
        "## Every row",
        "The files in `benches/rows` define each row's input and targets. `python -m benches` prints every row's times "
        f"and peak memory, and `benches/results/{device}.json` keeps those behind this page.",
        "## Method",
        CPU_METHOD if on_cpu else GPU_METHOD,
        "## Machine",
        _runs(results),
    ]
    return "\n\n".join(sections) + "\n"


def _headline(row: Row, result: Result) -> list[str]:
    def against(peer: str | None) -> str:
        return f"**{figure(result.timings[peer].seconds / result.timings[BOXWOOD].seconds)}x** {peer}" if peer else ""

    peers = result.baseline, result.resolve(BEST_PEER, other_than=result.baseline)
    return [str(row.headline), f"`{row.name}`", *map(against, peers)]


def _runs(results: list[tuple[Row, Result]]) -> str:
    """The command and the machine behind each row, starting with the run that gave the most."""
    runs: dict[tuple[str, str], list[str]] = {}
    for row, result in results:
        runs.setdefault((result.command, result.setup), []).append(f"`{row.name}`")
    main, *others = sorted(runs, key=lambda run: -len(runs[run]))
    runs[main] = ["Every row that is not named below" if others else "Every row"]
    return "\n".join(
        f"- {', '.join(runs[command, setup])}: `{command}` on {setup}." for command, setup in [main, *others]
    )
