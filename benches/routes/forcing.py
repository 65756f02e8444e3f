"""Finds and times every route that a call can take."""

from collections.abc import Iterator
from dataclasses import dataclass

from boxwood import _native

from ..clock import CLOCKS
from ..row import Call


@dataclass(frozen=True)
class Route:
    """The option that is taken at each choice. The first choice is made from a `table` of costs."""

    taken: tuple[int, ...]
    names: tuple[str, ...]
    table: str
    terms: tuple[float, ...]
    is_forced_later: bool
    """Whether any choice after the first differs from the operator's own."""

    def __str__(self) -> str:
        return ", ".join(filter(None, self.names))

    def forced(self, call: Call) -> Call:
        return lambda: _native.with_routes(call, self.taken)[0]


def every_route(call: Call, start: tuple[int, ...] = ()) -> Iterator[Route]:
    """Those that begin with `start`. The first is the operator's own choice."""
    choices = _native.with_routes(call, start)[1]
    if not choices:
        return
    taken, (table, options, first) = tuple(choice[2] for choice in choices), choices[0]
    names = tuple(options[index][0] for _, options, index in choices)
    yield Route(taken, names, table, tuple(options[first][1]), len(start) > 1)
    for nth, (_, options, own) in list(enumerate(choices))[len(start) :]:
        for other in sorted(set(range(len(options))) - {own}):
            yield from every_route(call, (*taken[:nth], other))


def time_routes(call: Call, routes: list[Route], budget: float) -> dict[Route, float]:
    """The least of interleaved rounds, which are too few for a median to be steady. Laggards drop out."""
    samples: dict[Route, list[float]] = {route: [] for route in routes}
    running, spent, rounds = routes, 0.0, 0
    while rounds < 3 or spent < budget:
        for route in running:
            samples[route].append(CLOCKS["cpu"](route.forced(call))[0])
        spent, rounds = spent + sum(samples[route][-1] for route in running), rounds + 1
        best = min(map(min, samples.values()))
        running = [route for route in running if min(samples[route]) < (3 if rounds > 1 else 10) * best]
    return {route: min(seconds) for route, seconds in samples.items()}
