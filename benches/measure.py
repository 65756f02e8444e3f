"""Checking and timing one row at one thread count."""

import gc
import os
import random
import statistics
import time
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from .clock import CLOCKS, Clock
from .memory import peak_memory
from .row import BOXWOOD, Call, Contest, Contestant, Role
from .rows import all_rows

MOST_ROUNDS = 31
# Longer than any contestant's idle workers spin, so that each turn starts with every core free.
SETTLE_SECONDS = 0.01
# A short call is repeated to fill its turn, or it would mostly measure the cold core that the pause leaves.
TURN_SECONDS = 0.005
# A call of up to this long is run once more before it is timed. A virtual machine may have handed the pages that the
# last contestant left free to its host, and getting those back can take ten times as long as the call.
REHEARSED_SECONDS = 0.1
# A queue of calls lasts about this long, so that filling and draining it are a small part of its time.
QUEUE_SECONDS, LONGEST_QUEUE, QUEUE_ROUNDS = 0.02, 200, 3
SCRATCH_PER_THREAD = 32_000_000


class WrongResultError(Exception):
    """boxwood disagrees with the reference."""


@dataclass(frozen=True)
class Settings:
    seed: int
    budget: float  # Seconds for a row, shared equally by its contestants.
    least_rounds: int
    alone: bool
    device: str


@dataclass(frozen=True)
class Timing:
    role: Role
    seconds: float
    rounds: int
    peak_bytes: int | None
    difference: str | None
    spread: float = 0.0  # As `spread_of` gives it for the rounds.
    queued_seconds: float | None = None  # For each of many calls that do not wait for one another.


@dataclass(frozen=True)
class Measurement:
    timings: dict[str, Timing]
    allowed_bytes: int


def spread_of(seconds: list[float]) -> float:
    """The interquartile range as a share of the median, which a few disturbed rounds among many do not move."""
    if len(seconds) < 2:
        return 0.0
    lower, median, upper = statistics.quantiles(seconds, method="inclusive")
    return (upper - lower) / median


def set_threads(threads: int) -> None:
    """Call once in a fresh process: a rayon pool keeps the size it starts with."""
    os.environ["RAYON_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)


def measure(name: str, settings: Settings) -> Measurement:
    torch.manual_seed(settings.seed)
    row, device = all_rows()[name], settings.device
    with torch.device(device):
        contest = row.build()
    entrants = [
        each for each in contest.contestants if each.runs_on(device) and not (settings.alone and each.role == "peer")
    ]
    calls = {each.name: each.prepare() for each in entrants}
    if device == "cuda":
        for call in calls.values():
            call()  # The driver compiles and loads kernels on first use.
    first_seconds, differences = _check(name, contest, entrants, calls, device)
    samples = _interleave(calls, first_seconds, settings)
    medians = {name: statistics.median(seconds) for name, seconds in samples.items()}
    queued = _queued(calls, medians, settings) if device == "cuda" or row.is_training else {}
    memory_rivals = {target.rival for target in row.targets if target.at_most == "memory"}
    timings = {
        each.name: Timing(
            each.role,
            medians[each.name],
            len(samples[each.name]),
            peak_memory(calls[each.name], device) if each.role != "peer" or each.name in memory_rivals else None,
            differences.get(each.name),
            spread_of(samples[each.name]),
            queued.get(each.name),
        )
        for each in entrants
    }
    data_bytes = sum(getattr(each, "nbytes", 0) for each in tree_leaves([contest.operands, calls[BOXWOOD]()]))
    return Measurement(timings, data_bytes + SCRATCH_PER_THREAD * torch.get_num_threads())


def _check(
    row: str, contest: Contest, entrants: list[Contestant], calls: dict[str, Call], device: str
) -> tuple[dict[str, float], dict[str, str | None]]:
    """Runs everyone once, and gives the time that took and how each result differs from the reference's."""
    timed, seconds, differences = CLOCKS[device], {}, {}
    if device != "cpu" and contest.on_cpu:
        reference, expected = "the CPU", contest.on_cpu()
    else:
        reference = next((each.name for each in entrants if each.role == "peer"), BOXWOOD)
        seconds[reference], expected = timed(calls[reference])
    for each in entrants:
        if each.name == reference:
            continue
        seconds[each.name], result = timed(calls[each.name])
        if each.role != "yardstick":
            differences[each.name] = contest.difference(result, expected)
        if each.role == "ours" and differences[each.name]:
            raise WrongResultError(f"{row}: {each.name} differs from {reference}: {differences[each.name]}")
    return seconds, differences


def _interleave(calls: dict[str, Call], first_seconds: dict[str, float], settings: Settings) -> dict[str, list[float]]:
    """Each contestant's time in each of its rounds. A slow one sits out rounds, evenly, to keep to its share."""
    share = settings.budget / len(calls)
    # Warming up is a small part of a call that outlasts the budget, so that first call counts.
    samples = {name: [seconds] if seconds > settings.budget else [] for name, seconds in first_seconds.items()}
    order = random.Random(settings.seed)
    gc.collect()
    gc.disable()
    try:
        for done in range(MOST_ROUNDS):
            for name in order.sample(list(calls), len(calls)):
                typical = min(samples[name] or [first_seconds[name]])
                least = 1 if typical > settings.budget else settings.least_rounds
                is_rehearsed = settings.device == "cpu" and typical < REHEARSED_SECONDS
                turn = max(typical, TURN_SECONDS) + is_rehearsed * typical + SETTLE_SECONDS
                rounds = min(max(int(share / turn), least), MOST_ROUNDS)
                if len(samples[name]) * MOST_ROUNDS < rounds * (done + 1):
                    samples[name].append(_turn(calls[name], CLOCKS[settings.device], is_rehearsed))
    finally:
        gc.enable()
    return samples


def _queued(calls: dict[str, Call], latencies: dict[str, float], settings: Settings) -> dict[str, float]:
    """The time for each call when they follow one another, as in training, so that launching overlaps the work."""

    def each_of_a_queue(name: str) -> float:
        length = min(max(int(QUEUE_SECONDS / latencies[name]), 2), LONGEST_QUEUE)

        def queue() -> None:
            for _ in range(length):
                calls[name]()

        return CLOCKS[settings.device](queue)[0] / length

    # A call that outlasts the budget has nothing to gain from a queue.
    samples: dict[str, list[float]] = {name: [] for name in calls if latencies[name] <= settings.budget}
    for _ in range(QUEUE_ROUNDS):
        for name, seconds in samples.items():
            seconds.append(each_of_a_queue(name))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _turn(call: Call, timed: Clock, is_rehearsed: bool) -> float:
    time.sleep(SETTLE_SECONDS)
    if is_rehearsed:
        call()
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    while not seconds or time.perf_counter() < end:
        seconds.append(timed(call)[0])
    return statistics.median(seconds)
