"""The calls that reach boxwood under a patch."""

import inspect
import pkgutil
import re
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch

from boxwood import _native
from boxwood._integrations import counts
from boxwood._integrations.replacing import trial

TAKEN = ""


def _totals():
    return Counter({key: counter[0] for key, counter in counts._counters.items() if key[1] != counts.NOTES})


@contextmanager
def counted():
    """Gives a dictionary that, after the block, has the calls by reason for each function's last name."""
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


@contextmanager
def spying_on_kernel(operator):
    """Like `spying`, for the runs of one operator's kernel."""
    run, spy = _native.run, mock.Mock()

    def watched(name, args, allocate):
        if name == operator and not trial.thread.is_on_trial:
            spy(*args)
        return run(name, args, allocate)

    with mock.patch.object(_native, "run", watched):
        yield spy


def unlisted_helpers(row):
    """The functions of its library that the original calls on the trial, if ours neither calls nor lists them."""
    original, package = inspect.unwrap(pkgutil.resolve_name(row.where)), row.module.partition(".")[0]

    def called_by(function):
        names = set()

        def note(frame, event, _):
            if (
                event == "call"
                and frame.f_globals["__name__"].startswith(package)
                and not frame.f_code.co_flags & inspect.CO_NESTED
            ):
                names.add(frame.f_code.co_name)

        for call in list(row.trial(torch.Generator().manual_seed(0))):
            sys.setprofile(note)
            try:
                trial.result_of(function, inspect.signature(original), call)
            finally:
                sys.setprofile(None)
        return {name for name in names if name.isidentifier()}

    ours = partial(row.forms[0], original) if row.takes_original else row.forms[0]
    listed = {re.split("[.:]", where)[-1] for where in row.bypasses}
    return called_by(original) - called_by(ours) - listed - {original.__name__}
