"""Time each operator beside its peer on seeded random shapes, and list the calls on which boxwood is slower."""

import argparse
import random
import statistics
import sys

import torch

from .clock import CLOCKS
from .row import Draw, Pair, tensors
from .rows import all_draws

ALLOWED_SECONDS = 10e-6


def medians(calls: Pair, budget: float) -> list[float]:
    rounds = [[CLOCKS["cpu"](call)[0] for call in calls]]
    while len(rounds) < 3 or sum(map(sum, rounds)) < budget:
        rounds.append([CLOCKS["cpu"](call)[0] for call in calls])
        if rounds[-1][1] > max(budget, 2 * rounds[-1][0]):
            break
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def drawn(family: str, draw: Draw, seed: int) -> Pair:
    random.seed(f"{family} {seed}")
    torch.manual_seed(seed)
    return draw()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.sweep", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the operators whose name has this")
    parser.add_argument("--shapes", type=int, default=50, help="for each operator and pass (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    args = parser.parse_args()
    torch.set_num_threads(2)
    slower = 0
    for family, draw in all_draws().items():
        if args.filter not in family:
            continue
        ratios = []
        for seed in range(args.seed, args.seed + args.shapes):
            calls = drawn(family, draw, seed)
            ours, theirs = medians(calls, 0.02)
            if ours > theirs:
                ours, theirs = medians(calls, 0.3)  # Again, so that a noisy moment does not decide.
            ratios.append(theirs / ours)
            if ours > theirs + ALLOWED_SECONDS:
                slower += 1
                shape = list(tensors(calls[0]())[0].shape)
                print(
                    f"  SLOWER: {family}, seed {seed}, giving {shape}: {1e6 * ours:.0f} against {1e6 * theirs:.0f} us"
                )
        print(f"{family:<32}median {statistics.median(ratios):6.1f}x, least {min(ratios):5.2f}x", flush=True)
    sys.exit(f"{slower} calls are more than {1e6 * ALLOWED_SECONDS:.0f} us slower." if slower else 0)


if __name__ == "__main__":
    main()
