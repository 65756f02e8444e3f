"""Force every route of the RoI operators on the sweep's shapes, and see how far their own choice is from the best."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import torch

from boxwood import _native

from .clock import CLOCKS
from .results import TARGET_THREADS
from .row import Call
from .rows import all_draws
from .sweep import ALLOWED_SECONDS, drawn
from .text import table

MOST_OVER_BEST = 1.25
# A route's answer to each choice that it meets, with the name of the choice.
Route = tuple[tuple[str, bool], ...]


def forced(call: Call, route: Route) -> Call:
    return partial(_native.with_routes, call, [is_taken for _, is_taken in route])


def every_route(call: Call, start: Route = ()) -> Iterator[Route]:
    """Those that begin with `start`. The first is the operator's own choice."""
    route = tuple(forced(call, start)()[1])
    yield route
    for nth in range(len(start), len(route)):
        name, is_taken = route[nth]
        yield from every_route(call, (*route[:nth], (name, not is_taken)))


def name_of(route: Route) -> str:
    return ", ".join(name for name, is_taken in route if is_taken) or "interleaved"


def time_routes(call: Call, routes: list[Route], budget: float) -> dict[Route, float]:
    """Medians of interleaved rounds. A route that is far behind drops out."""
    samples: dict[Route, list[float]] = {route: [] for route in routes}
    running, spent, rounds = routes, 0.0, 0
    while rounds < 3 or spent < budget:
        for route in running:
            samples[route].append(CLOCKS["cpu"](forced(call, route))[0])
        spent, rounds = spent + sum(samples[route][-1] for route in running), rounds + 1
        best = min(map(min, samples.values()))
        running = [route for route in running if rounds < 2 or min(samples[route]) < 3 * best]
    return {route: statistics.median(seconds) for route, seconds in samples.items()}


def is_behind(seconds: float, best: float) -> bool:
    return seconds > MOST_OVER_BEST * best and seconds > best + ALLOWED_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.routes", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the operators whose name has this")
    parser.add_argument("--shapes", type=int, default=50, help="for each operator and pass (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    args = parser.parse_args()
    torch.set_num_threads(TARGET_THREADS)
    lines, behind = [], 0
    for family, draw in all_draws().items():
        if args.filter not in family or "roi" not in family.lower():
            continue
        ratios, wins = [], defaultdict(list)
        for seed in range(args.seed, args.seed + args.shapes):
            call = drawn(family, draw, seed)[0]
            chosen, *others = routes = list(every_route(call))
            if not others:
                continue
            times = time_routes(call, routes, 0.01)
            if is_behind(times[chosen], min(times.values())):
                times = time_routes(call, routes, 0.2)  # Again, so that a noisy moment does not decide.
            best, second, *_ = sorted(times, key=times.__getitem__)
            ratios.append(times[chosen] / times[best])
            wins[name_of(best)].append(times[second] / times[best])
            if is_behind(times[chosen], times[best]):
                behind += 1
                both = (f"{name_of(route)} {1e6 * times[route]:.0f} us" for route in (chosen, best))
                print(f"BEHIND: {family}, seed {seed}: took {', not '.join(both)}", flush=True)
        if ratios:
            won = "; ".join(f"{name} {len(leads)}, by up to {max(leads):.1f}x" for name, leads in sorted(wins.items()))
            lines.append(
                [family, str(len(ratios)), f"{statistics.geometric_mean(ratios):.2f}", f"{max(ratios):.2f}", won]
            )
    print(table(["Operator", "Shapes", "Mean time over the best route's", "Worst", "Wins of each route"], lines))
    if behind:
        sys.exit(f"On {behind} shapes, the choice takes over {MOST_OVER_BEST} times as long as the best route.")


if __name__ == "__main__":
    main()
