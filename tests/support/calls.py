"""The calls that reach boxwood under a patch."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

from boxwood._integrations import counts
from boxwood._integrations.replacing import trial

TAKEN = ""


def _totals():
    return Counter({key: counter[0] for key, counter in counts._counters.items() if key[1] != counts.NOTES})


@contextmanager
def counted():
    """Gives a dictionary that, after the block, has each function's calls by reason. A function goes by its last name."""
    before, calls = _totals(), {}
    yield calls
    for (_, function, reason), count in (_totals() - before).items():
        calls.setdefault(function.rpartition(".")[2], Counter())[reason] += count


@contextmanager
def spying(owner, name):
    """A mock that has the calls of a function, but for those of a trial, which depend on the tests that came before."""
    function = getattr(owner, name)
    spy = mock.Mock(wraps=function)
    with mock.patch.object(owner, name, lambda *args: (function if trial.thread.is_on_trial else spy)(*args)):
        yield spy
