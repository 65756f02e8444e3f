"""Fits the weights of every route's cost to its times, and writes them as Rust."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import softmax

from .forcing import Route

COSTS = Path(__file__).parents[2] / "rust_src/ops/roi/route/costs.rs"
# In refining, a route whose cost is a tenth higher is about e times less likely to be taken.
SHARPNESS = 10
# How much the refined costs must still resemble times, so that they hold on shapes that were not timed.
FAITHFULNESS = 0.1

Times = dict[Route, float]


def weights_of(calls: list[Times]) -> dict[str, np.ndarray]:
    """For the calls of one table. Least squares give a start, which is refined to lose least by wrong choices."""
    names = list(dict.fromkeys(route.names[0] for times in calls for route in times))
    terms = np.zeros((len(calls), len(names), len(next(iter(calls[0])).terms)))
    nanoseconds = np.full(terms.shape[:2], np.nan)
    for nth, times in enumerate(calls):
        for route, seconds in times.items():
            at = nth, names.index(route.names[0])
            terms[at], nanoseconds[at] = route.terms, 1e9 * seconds
    is_timed = ~np.isnan(nanoseconds)
    # In these units a right cost is 1, and the terms of a route are of one size.
    relative = np.where(is_timed[..., None], terms / nanoseconds[..., None], 0)
    units = relative.mean(0) + 1e-30
    start = [nnls((relative / units)[rows, nth], np.ones(rows.sum()))[0] for nth, rows in enumerate(is_timed.T)]
    lost = np.nan_to_num(np.log(nanoseconds / np.nanmin(nanoseconds, 1, keepdims=True)))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        share = (relative / units * flat.reshape(units.shape)).sum(2) + 1e-9
        error = np.where(is_timed, np.log(share), 0)
        chance = softmax(np.where(is_timed, -SHARPNESS * (error + lost), -np.inf), 1)
        expected = (chance * lost).sum(1, keepdims=True)
        slope = (-SHARPNESS * chance * (lost - expected) + 2 * FAITHFULNESS * error) / share
        return expected.sum() + FAITHFULNESS * (error**2).sum(), (slope[..., None] * relative / units).sum(0).ravel()

    refined = minimize(loss, np.ravel(start), jac=True, method="L-BFGS-B", bounds=[(0, None)] * units.size).x
    refined = refined.reshape(units.shape)
    return dict(sorted(zip(names, np.where(refined > 1e-4, refined / units, 0), strict=True)))


def write(calls: list[Times]) -> None:
    by_table = defaultdict(list)
    for times in calls:
        by_table[next(iter(times)).table].append(times)
    lines = [
        "//! Written by `python -m benches.routes --fit`. These are nanoseconds for a unit of each of `Job::terms`.",
        '#![allow(clippy::approx_constant, reason = "they are measured")]',
        "",
        "use super::Costs;",
        "use super::Route::*;",
    ]
    for table, own in sorted(by_table.items()):
        lines += ["", "#[rustfmt::skip]", f'pub(crate) const {table}: Costs = Costs {{ name: "{table}", routes: &[']
        for name, weights in weights_of(own).items():
            lines.append(f"    ({name}, [{', '.join(str(float(f'{each:.3g}')) for each in weights)}]),")
        lines.append("] };")
    COSTS.write_text("\n".join(lines) + "\n")
