"""Numbers and tables as text."""

import math
from collections.abc import Iterable


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def milliseconds(seconds: float) -> str:
    return figure(1e3 * seconds)


def table(header: list[str], lines: Iterable[list[str]]) -> str:
    """In Markdown."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])
