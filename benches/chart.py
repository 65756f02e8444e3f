"""The chart of the docs: each headline row's speed as a multiple of what people use today."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Result
from .row import BEST_PEER, BOXWOOD, TORCHVISION, Row
from .text import figure, milliseconds

GREEN, GREY = "#2e7d4f", "#9aa3ad"


def draw(results: list[tuple[Row, Result]], path: Path, device: str) -> None:
    shown = [(row.headline, result, result.baseline) for row, result in results if row.headline and result.baseline]
    canvas = Figure(figsize=(10, 1.2 + 0.38 * len(shown)), layout="constrained")
    axes = canvas.subplots()
    ratios = [1.0]
    for y, (_, result, base) in enumerate(shown):
        peer = result.resolve(BEST_PEER, other_than=base)
        for name, offset, colour in [(BOXWOOD, -0.2, GREEN), (peer, 0.2, GREY)] if peer else [(BOXWOOD, 0, GREEN)]:
            seconds = result.timings[name].seconds
            ratios.append(ratio := result.timings[base].seconds / seconds)
            axes.barh(y + offset, ratio - 1, height=0.38, left=1, color=colour)
            axes.annotate(
                f"{figure(ratio)}x  {name}, {milliseconds(seconds)} ms",
                (max(ratio, 1), y + offset),
                xytext=(4, 0),
                textcoords="offset points",
                va="center",
                fontsize=8,
                color=GREEN if name == BOXWOOD else "#555d66",
                fontweight="bold" if name == BOXWOOD else "normal",
            )
    axes.set(xscale="log", xlim=(min(ratios) / 1.2, max(ratios) * 12), ylim=(len(shown) - 0.4, -0.6))
    title = "boxwood and the best other peer, on two CPU threads" if device == "cpu" else "boxwood on a GPU"
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel("Speed as a multiple of torchvision's, unless stated (logarithmic; longer is faster)")
    axes.set_yticks(
        range(len(shown)), [label + f"\nagainst {base}" * (base != TORCHVISION) for label, _, base in shown], fontsize=9
    )
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.tick_params(which="both", length=0)
    axes.tick_params(which="minor", labelbottom=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", color="#e6e8eb")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": BOXWOOD}):
        canvas.savefig(path, metadata={"Date": None})
