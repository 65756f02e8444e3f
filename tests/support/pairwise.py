"""Parametrising a test over several axes without running their whole product."""

import itertools
import os
from collections import Counter

import pytest

WANTS_PRODUCTS = bool(os.environ.get("BOXWOOD_TEST_PRODUCTS"))
_Parameter = type(pytest.param())


def pairwise(indirect=(), **axes):
    """Parametrises a test so that every value of each axis meets every value of each other axis at least once.

    An axis is a list of values or of `pytest.param`, or a dictionary of values by id. Those named in `indirect` go to
    the fixture of that name.
    """
    columns = [_parameters(axis) for axis in axes.values()]
    sizes = [len(column) for column in columns]
    rows = []
    for indices in itertools.product(*map(range, sizes)) if WANTS_PRODUCTS else covering_rows(sizes):
        chosen = [column[index] for column, index in zip(columns, indices, strict=True)]
        label, marks = "-".join(one.id for one in chosen), [mark for one in chosen for mark in one.marks]
        rows.append(pytest.param(*(one.values[0] for one in chosen), id=label, marks=marks))
    return pytest.mark.parametrize(list(axes), rows, indirect=list(indirect))


def covering_rows(sizes):
    """Rows of indices that hold every pair. Each adds the most new pairs, and then repeats the least used ones."""
    pairs = {row: set(itertools.combinations(enumerate(row), 2)) for row in itertools.product(*map(range, sizes))}
    missing, uses, rows = set().union(*pairs.values()), Counter(), []
    while missing:
        best = max(pairs, key=lambda row: (len(pairs[row] & missing), -sum(uses[pair] for pair in pairs[row])))
        missing -= pairs[best]
        uses.update(pairs[best])
        rows.append(best)
    return sorted(rows)


def _parameters(axis):
    if isinstance(axis, dict):
        return [pytest.param(value, id=name) for name, value in axis.items()]
    listed = [value if isinstance(value, _Parameter) else pytest.param(value) for value in axis]
    return [one._replace(id=one.id or getattr(one.values[0], "__name__", str(one.values[0]))) for one in listed]
