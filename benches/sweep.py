"""Look for cliffs: a model's input on which a peer is faster, and hard input on which time or memory runs away.

Those end the command with 1. Other random shapes are only listed where a peer is faster.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from .clock import CLOCKS
from .measure import SCRATCH_PER_THREAD
from .memory import peak_memory
from .row import Call, Draw, MakeCliff, tensors
from .rows import all_cliffs, all_draws, all_model_draws

# A shorter job is mostly the cost of a call, and is not judged.
LEAST_JUDGED_SECONDS = 100e-6
# Two times that are within this ratio may differ only by noise.
NOISE = 1.2
# At ten times the size. Where caches make ordinary input grow faster than this, hard input gets a fifth more than that.
ALLOWED_GROWTH = 12
# A cliff counts if it shows this many times in a row, so that a noisy moment does not decide.
ATTEMPTS = 3

Drawn = TypeVar("Drawn")


def medians(calls: Sequence[Call], budget: float) -> list[float]:
    rounds = [[CLOCKS["cpu"](call)[0] for call in calls]]
    while len(rounds) < 3 or sum(map(sum, rounds)) < budget:
        rounds.append([CLOCKS["cpu"](call)[0] for call in calls])
        if rounds[-1][1] > max(budget, 2 * rounds[-1][0]):
            break
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def drawn(family: str, draw: Callable[[], Drawn], seed: int) -> Drawn:
    random.seed(f"{family} {seed}")
    torch.manual_seed(seed)
    return draw()


def is_slower(seconds: float, allowed: float, margin: float = NOISE) -> bool:
    return seconds > max(margin * allowed, LEAST_JUDGED_SECONDS)


def slower_shapes(family: str, draw: Draw, seeds: range) -> int:
    ratios, slower = [], 0
    for seed in seeds:
        calls = drawn(family, draw, seed)
        ours, theirs = medians(calls, 0.02)
        if is_slower(ours, theirs):
            ours, theirs = medians(calls, 0.3)  # Again, so that a noisy moment does not decide.
        ratios.append(theirs / ours)
        if is_slower(ours, theirs):
            slower += 1
            shape = list(tensors(calls[0]())[0].shape)
            print(f"  SLOWER: {family}, seed {seed}, giving {shape}: {1e6 * ours:.0f} against {1e6 * theirs:.0f} us")
    print(f"{family:<48}median {statistics.median(ratios):6.1f}x, least {min(ratios):5.2f}x", flush=True)
    return slower


def is_cliff(name: str, make: MakeCliff, seed: int) -> bool:
    torch.manual_seed(seed)
    small, large = make(1), make(10)
    (hard_small, ordinary_small), (hard, ordinary) = (medians((c.hard, c.ordinary), 0.3) for c in (small, large))
    peak, growth = peak_memory(large.hard, "cpu") or 0, hard / hard_small
    faults = {
        "time": is_slower(hard, large.most * ordinary, margin=1),
        "growth": growth > max(ALLOWED_GROWTH, NOISE * ordinary / ordinary_small),
        "memory": peak > SCRATCH_PER_THREAD + sum(each.nbytes for each in [*large.operands, *tensors(large.hard())]),
    }
    found = ", ".join(fault for fault, is_found in faults.items() if is_found)
    figures = f"{1e3 * hard:7.1f} ms, {hard / ordinary:5.2f}x ordinary (at most {large.most}x), grows {growth:4.1f}x"
    print(f"{name:<52}{figures}, {peak / 1e6:3.0f} MB{f'  CLIFF: {found}' if found else ''}", flush=True)
    return bool(found)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.sweep", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the operators whose name has this")
    parser.add_argument("--shapes", type=int, default=50, help="for each operator and pass (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    chosen = {name: make for name, make in all_cliffs().items() if args.filter in name}
    cliffs = sum(all(is_cliff(name, make, args.seed) for _ in range(ATTEMPTS)) for name, make in chosen.items())
    torch.set_num_threads(2)
    seeds = range(args.seed, args.seed + args.shapes)
    models = all_model_draws()
    draws = {family: draw for family, draw in (all_draws() | models).items() if args.filter in family and seeds}
    slower = {family: slower_shapes(family, draw, seeds) for family, draw in draws.items()}
    in_models = sum(count for family, count in slower.items() if family in models)
    if cliffs or in_models:
        sys.exit(f"{cliffs} hard inputs are cliffs, and a peer is faster on {in_models} inputs of models.")


if __name__ == "__main__":
    main()
