"""Force every route of the RoI operators on random shapes, and see how far their own choice is from the best."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

import torch

from ..results import TARGET_THREADS
from ..row import Call
from ..sweep import ALLOWED_SECONDS, drawn
from ..text import table
from . import fit
from .forcing import every_route, time_routes
from .jobs import all_jobs

MOST_OVER_BEST = 1.25


def is_behind(times: fit.Times) -> bool:
    own, best = next(iter(times.values())), min(times.values())
    return own > max(MOST_OVER_BEST * best, best + ALLOWED_SECONDS)


def measure(family: str, draw: Callable[[], Call], seeds: range, is_judged: bool) -> Iterator[fit.Times]:
    """The operator's own choice comes first in each."""
    for seed in seeds:
        call = drawn(family, draw, seed)
        routes = [route for route in every_route(call) if is_judged or not route.is_forced_later]
        times = time_routes(call, routes, 0.005)
        if is_judged and is_behind(times):
            times = time_routes(call, routes, 0.2)  # Again, so that a noisy moment does not decide.
        if is_judged and is_behind(times):
            own, best = (f"{route} {1e6 * times[route]:.0f} us" for route in (routes[0], min(times, key=times.get)))
            print(f"BEHIND: {family}, seed {seed}: took {own}, not {best}", flush=True)
        yield times


def summary(calls: list[fit.Times]) -> list[str]:
    ratios, leads = [next(iter(times.values())) / min(times.values()) for times in calls], defaultdict(list)
    for times in calls:
        best = min(times, key=times.get)
        rivals = [seconds for route, seconds in times.items() if route.names[0] != best.names[0]]
        leads[best.names[0]].append(min(rivals, default=times[best]) / times[best])
    wins = (
        f"{name} {sum(lead > MOST_OVER_BEST for lead in own)}, by up to {max(own):.1f}x"
        for name, own in sorted(leads.items())
    )
    behind = sum(map(is_behind, calls))
    return [f"{statistics.geometric_mean(ratios):.2f}", f"{max(ratios):.2f}", str(behind), "; ".join(wins)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.routes", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run the operators whose name has this")
    parser.add_argument("--shapes", type=int, default=50, help="for each operator and pass (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--fit", action="store_true", help="rewrite the crate's table of costs from these times")
    args = parser.parse_args()
    jobs = {family: draw for family, draw in all_jobs().items() if args.filter in family}
    if not jobs or args.shapes < 1 or (args.fit and args.filter):
        parser.error(f"give some shapes, and no filter with --fit. The jobs are: {', '.join(all_jobs())}")
    torch.set_num_threads(TARGET_THREADS)
    seeds = range(args.seed, args.seed + args.shapes)
    measured = {family: list(measure(family, draw, seeds, not args.fit)) for family, draw in jobs.items()}
    header = ["Job", "Mean time over the best route's", "Worst", f"Over {MOST_OVER_BEST}", "Clear wins of each route"]
    print(table(header, ([family, *summary(calls)] for family, calls in measured.items())))
    calls = [times for own in measured.values() for times in own]
    if args.fit:
        fit.write(calls)
    elif behind := sum(map(is_behind, calls)):
        sys.exit(f"On {behind} of {len(calls)} shapes, the choice is over {MOST_OVER_BEST} times the best.")


if __name__ == "__main__":
    main()
