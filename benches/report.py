"""Results as text: for the terminal, and as a page of the docs."""

import math
from collections.abc import Iterable

from .results import Result
from .row import BOXWOOD, TORCHVISION, Row
from .verdicts import Verdict, speedup, verdicts

CPU_METHOD = """\
Each time is the median of interleaved rounds of the public Python call, allocation included, on contiguous float32
input, just after a parallel torch operation. Slow contestants get fewer rounds, and one that takes seconds gets one.
Results are first compared with the first peer's; a peer that differs is marked, and still counts towards the best peer.
Ratios are taken within one run and carry over to other machines better than milliseconds do. Peak memory is the rise in
resident memory during boxwood's first call on fresh threads, result included; 1 MB is the least that is resolved. Its
target is the result, one copy of the operands and 32 MB a thread."""
GPU_METHOD = """\
Each time is the median of interleaved rounds of the public Python call on contiguous float32 input, between two events
on an idle device, so allocation and launch are included. Results are first compared with torchvision's or, for NMS,
with the CPU's. Peak memory is the rise in torch's allocator during boxwood's call, result included."""


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def milliseconds(seconds: float) -> str:
    return figure(1e3 * seconds)


def terminal(row: Row, result: Result) -> str:
    columns = [f"{n} thread" + "s" * (n > 1) for n in result.by_threads] if result.device == "cpu" else [result.device]
    lines = [f"\n{row.name:<50}" + "".join(f"{column:>16}" for column in columns)]
    for name, timing in result.timings.items():
        times = "".join(f"{milliseconds(each.timings[name].seconds):>13} ms" for each in result.by_threads.values())
        notes = [f"{timing.rounds} round" + "s" * (timing.rounds > 1)]
        if name == BOXWOOD and (gain := speedup(result)):
            notes.append(f"speed-up {gain:.2f}x")
        if timing.difference:
            notes.append(f"DIFFERS: {timing.difference}")
        lines.append(f"  {name:<48}{times}   {', '.join(notes)}")
    for verdict in verdicts(row, result):
        mark = "ok" if verdict.met else "MISS"
        lines.append(f"  {mark:<6}{verdict.what}: {_reached(verdict)}, target {_goal(verdict)}")
    return "\n".join(lines)


def tally(results: list[tuple[Row, Result]]) -> str:
    judged = [(row.name, verdict) for row, result in results for verdict in verdicts(row, result)]
    misses = [f"- {name}, {v.what}: {_reached(v)}, target {_goal(v)}" for name, v in judged if not v.met]
    headline = f"{len(judged) - len(misses)} of {len(judged)} targets are met."
    return "\n".join([f"{headline} Missed:\n", *misses]) if misses else headline


def page(results: list[tuple[Row, Result]], chart: str, device: str) -> str:
    on_cpu = device == "cpu"
    threading = ["On one thread", "Speed-up"] if on_cpu else []
    runs: dict[tuple[str, str], list[str]] = {}
    for row, result in results:
        runs.setdefault((result.command, result.setup), []).append(row.name)
    main_run = max(runs, key=lambda run: len(runs[run]))
    runs[main_run] = ["Every other row" if len(runs) > 1 else "Every row"]
    sections = [
        "# Benchmarks" if on_cpu else "# Benchmarks on a GPU",
        "<!-- Written by `python -m benches --write`. Do not edit. -->",
        f"![The speed of boxwood and of the best other peer, as multiples of torchvision's]({chart})",
        CPU_METHOD if on_cpu else GPU_METHOD,
        "## Hardware and command",
        "\n".join(f"- {', '.join(names)}: `{command}` on {setup}." for (command, setup), names in runs.items()),
        "## Times",
        "In milliseconds, on two threads unless stated." if on_cpu else "In milliseconds.",
        _table(
            ["Row", "boxwood", *threading, "torchvision", "Others, fastest first"],
            ([row.name, *_times(result)] for row, result in results),
        ),
        "## Targets",
        tally(results),
        _table(
            ["Row", "Measure", "Reached", "Target", "Met"],
            (
                [row.name if i == 0 else "", v.what, _reached(v), _goal(v), "yes" if v.met else "**no**"]
                for row, result in results
                for i, v in enumerate(verdicts(row, result))
            ),
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _times(result: Result) -> list[str]:
    def cell(name: str) -> str:
        timing = result.timings[name]
        return milliseconds(timing.seconds) + (f" (differs: {timing.difference})" if timing.difference else "")

    gain = speedup(result)
    others = sorted(result.timings.keys() - {BOXWOOD, TORCHVISION}, key=lambda name: result.timings[name].seconds)
    return [
        f"**{cell(BOXWOOD)}**",
        *([milliseconds(gain * result.timings[BOXWOOD].seconds), f"{gain:.2f}x"] if gain else []),
        cell(TORCHVISION) if TORCHVISION in result.timings else "",
        "; ".join(f"{name} {cell(name)}" for name in others),
    ]


def _reached(verdict: Verdict) -> str:
    return figure(verdict.reached) + verdict.unit


def _goal(verdict: Verdict) -> str:
    return f"{'at most ' * verdict.at_most}{round(verdict.goal, 1):,g}{verdict.unit}"


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])
