"""A row's result held against its targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .measure import Timing
from .results import Result
from .row import BOXWOOD, IN_PROPORTION, TENFOLD, TORCHVISION, Row, Target

# A shorter call is mostly its launch, so there boxwood only has to be no slower.
GPU_FACTOR_APPLIES_ABOVE_SECONDS = 50e-6

Outcome = Literal["met", "within noise", "missed"]


@dataclass(frozen=True)
class Verdict:
    what: str
    reached: float
    goal: float
    at_most: bool = False
    unit: str = "x"
    noise: float = 0.0  # The share by which `reached` may be off by chance.

    @property
    def gap(self) -> float:
        """The share by which the result would have to improve to reach the goal. Negative if it is beyond it."""
        return (self.reached / self.goal if self.at_most else self.goal / self.reached) - 1

    @property
    def outcome(self) -> Outcome:
        if self.gap <= 0:
            return "met"
        return "within noise" if self.gap <= self.noise else "missed"


def noise_of_ratio(first: Timing, second: Timing) -> float:
    """About two standard errors, since that of a median is 0.93 interquartile ranges over the root of the count."""
    return math.hypot(*(2 * timing.spread / math.sqrt(timing.rounds) for timing in (first, second)))


def speedup(result: Result) -> float | None:
    """How much faster boxwood is on the targets' thread count than on one thread, if both ran."""
    if 1 not in result.by_threads or result.threads == 1:
        return None
    return result.by_threads[1].timings[BOXWOOD].seconds / result.timings[BOXWOOD].seconds


def verdicts(row: Row, result: Result) -> Iterator[Verdict]:
    """Leaves out the targets whose contestants did not run."""
    targets = row.targets if result.device == "cpu" or row.is_training else _gpu_targets(row, result)
    yield from filter(None, (_judge(target, result) for target in targets))
    ours = result.timings[BOXWOOD]
    if row.is_training:
        yield from _queued(row, result)
    if ours.peak_bytes and (row.is_training or result.device != "cpu"):
        allowed = result.by_threads[result.threads].allowed_bytes
        yield Verdict("peak memory", ours.peak_bytes / 1e6, allowed / 1e6, at_most=True, unit=" MB")


def _queued(row: Row, result: Result) -> Iterator[Verdict]:
    """A training loop keeps the device's queue full, so boxwood's own targets hold for queued calls too."""
    ours = result.timings[BOXWOOD].queued_seconds
    for target in row.targets:
        rival = result.timings.get(target.rival)
        if target.subject == BOXWOOD and ours and rival and rival.queued_seconds:
            yield Verdict(f"queued speed against {target.rival}", rival.queued_seconds / ours, target.factor)


def _gpu_targets(row: Row, result: Result) -> Iterator[Target]:
    if peer := result.timings.get(TORCHVISION):
        yield Target(TORCHVISION, row.gpu_factor if peer.seconds > GPU_FACTOR_APPLIES_ABOVE_SECONDS else 1)
        variants = [name for name, timing in result.timings.items() if timing.role == "ours" and name != BOXWOOD]
        yield from (Target(TORCHVISION, 1, subject=name) for name in variants)
    if TENFOLD in result.timings:
        yield from IN_PROPORTION.values()


def _judge(target: Target, result: Result) -> Verdict | None:
    if not (name := result.resolve(target.rival)) or target.subject not in result.timings:
        return None
    subject, rival = result.timings[target.subject], result.timings[name]
    who = "" if target.subject == BOXWOOD else f"{target.subject}, "
    whom = name if name == target.rival else f"{target.rival} ({name})"
    noise = 0.0 if target.at_most == "memory" else noise_of_ratio(subject, rival)
    if target.at_most is None:
        return Verdict(f"{who}speed against {whom}", rival.seconds / subject.seconds, target.factor, noise=noise)
    cost, base = (
        (subject.seconds, rival.seconds) if target.at_most == "time" else (subject.peak_bytes, rival.peak_bytes)
    )
    if cost is None or base is None:
        return None
    return Verdict(f"{who}{target.at_most} against {whom}", cost / base, target.factor, at_most=True, noise=noise)
