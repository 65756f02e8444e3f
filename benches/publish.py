"""Keeps results in `benches/results`, and draws the page and the chart of the docs from them."""

from pathlib import Path

from .page import page
from .results import Result, load, save
from .rows import all_rows

STORE = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs" / "reference"


def stored(device: str) -> dict[str, Result]:
    return load(STORE / f"{device}.json")


def store(fresh: dict[str, Result], device: str) -> None:
    """Rows that did not run keep their stored results, and rows that no longer exist lose them."""
    known = stored(device) | fresh
    save(STORE / f"{device}.json", {name: known[name] for name in all_rows() if name in known})


def redraw(device: str) -> None:
    from . import chart  # matplotlib is slow to load.

    known = stored(device)
    results = [(row, known[name]) for name, row in all_rows().items() if name in known]
    stem = DOCS / ("benchmarks" if device == "cpu" else f"benchmarks-{device}")
    chart.draw(results, picture := stem.with_suffix(".svg"), device)
    stem.with_suffix(".md").write_text(page(results, picture.name, device), "utf-8")
    print(f"Wrote {stem}.md and .svg")
