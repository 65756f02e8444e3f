"""Results as text for the terminal, and the wording of verdicts, which the page shares."""

from collections import Counter

from .results import Result
from .row import BOXWOOD, Row
from .text import figure, milliseconds
from .verdicts import Outcome, Verdict, speedup, verdicts

MARKS: dict[Outcome, str] = {"met": "ok", "within noise": "noise", "missed": "MISS"}


def terminal(row: Row, result: Result) -> str:
    columns = [f"{n} thread" + "s" * (n > 1) for n in result.by_threads] if result.device == "cpu" else ["latency"]
    has_queued = any(timing.queued_seconds for timing in result.timings.values())
    columns += ["queued"] * has_queued
    title = f"{row.name:<50}" if len(row.name) <= 50 else f"{row.name}\n{'':<50}"
    lines = [f"\n{title}" + "".join(f"{column:>16}" for column in columns)]
    for name, timing in result.timings.items():
        times = "".join(f"{milliseconds(each.timings[name].seconds):>13} ms" for each in result.by_threads.values())
        if has_queued:
            times += f"{milliseconds(timing.queued_seconds):>13} ms" if timing.queued_seconds else " " * 16
        notes = [f"{timing.rounds} rounds, spread {timing.spread:.0%}" if timing.rounds > 1 else "1 round"]
        if name == BOXWOOD and (gain := speedup(result)):
            notes.append(f"speed-up {gain:.2f}x")
        if name != BOXWOOD:
            notes.append(f"{figure(timing.seconds / result.timings[BOXWOOD].seconds)}x boxwood's time")
        if timing.peak_bytes:
            notes.append(f"peak {timing.peak_bytes / 1e6:,.0f} MB")
        if timing.difference:
            notes.append(f"DIFFERS: {timing.difference}")
        lines.append(f"  {name:<48}{times}   {', '.join(notes)}")
    lines += [f"  {MARKS[verdict.outcome]:<6}{describe(verdict)}" for verdict in verdicts(row, result)]
    return "\n".join(lines)


def describe(verdict: Verdict) -> str:
    noise = f" ±{verdict.noise:.0%}" if verdict.noise >= 0.005 else ""
    goal = f"{'at most ' * verdict.at_most}{round(verdict.goal, 1 if verdict.unit == ' MB' else 2):,g}{verdict.unit}"
    return f"{verdict.what} {figure(verdict.reached)}{verdict.unit}{noise}, target {goal}"


def tally(results: list[tuple[Row, Result]]) -> str:
    """The count of each outcome, then a line for each row that has misses, with the widest gap first."""
    judged = {row.name: list(verdicts(row, result)) for row, result in results}
    every = [verdict for own in judged.values() for verdict in own]
    counts = Counter(verdict.outcome for verdict in every)
    summary = f"Of {len(every)} targets: {', '.join(f'{counts[outcome]} {outcome}' for outcome in MARKS)}."
    if gaps := [verdict.gap for verdict in every if verdict.outcome == "within noise"]:
        summary += f" The widest gap that is put down to noise is {max(gaps):.1%}."
    misses = {name: missed for name, own in judged.items() if (missed := [v for v in own if v.outcome == "missed"])}
    names = sorted(misses, key=lambda name: -max(verdict.gap for verdict in misses[name]))
    lines = [f"- `{name}`: {'; '.join(map(describe, misses[name]))}" for name in names]
    return "\n".join([f"{summary} These are the misses, widest first:\n", *lines]) if lines else summary
