"""Decides, for each call of a replaced function, whether ours or the original runs. The rules of a patch are here."""

from collections.abc import Callable, Collection
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from boxwood._integrations import counts
from boxwood._integrations.replacing import devices, overrides, trial
from boxwood._integrations.replacing.redirect import Redirect
from boxwood._integrations.replacing.row import Declined, Function, Row
from boxwood._torch import private, trust
from boxwood._torch.nesting import flatten

REPLACEMENTS: list["Replacement"] = []

_ON_TRIAL, _EXPORTED, _TRACED, _TRANSFORMED = "trial", "it is being exported", "it is being traced", "torch.func"
_INTERCEPTED = "the program has its own TorchFunctionMode"


class Replacement:
    """`devices_for` takes the arguments of a call, and gives the types of device on which the patch is in force."""

    def __init__(
        self, library: str, row: Row, function: FunctionType, devices_for: Callable[[tuple[Any, ...]], Collection[str]]
    ) -> None:
        self.row, self.redirect = row, Redirect(function, self.attempt)
        self._library, self._devices_for = library, devices_for
        # A subclass may reach the method of the row's own class through `super()`.
        owner = row.where.rpartition(".")[0]
        inherited = [owner + where.removeprefix("self") for where in row.bypasses if where.startswith("self.")]
        self._helpers = [overrides.Helper(where, row) for where in (*row.bypasses, *inherited) if "::" not in where]
        self._operators = [where for where in row.bypasses if "::" in where]
        self._verdict: str | None = None
        self._number = len(REPLACEMENTS)
        REPLACEMENTS.append(self)

    def attempt(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        row, asked_for = self.row, self._devices_for(args)
        if not (asked_for or row.completes_extension):
            return ()
        situation = self._outside_trace("situation")
        if situation == _ON_TRIAL:
            return ()
        if situation == _EXPORTED and row.for_export is not None and row.for_export.is_needed(*args, **kwargs):
            ours, reason = row.for_export.form, ""
        elif row.ours is None or (row.applies is not None and not row.applies(*args, **kwargs)):
            return ()
        else:
            ours = row.ours
            reason = "" if row.completes_extension else self._unfit(situation, args, kwargs, asked_for)
        reason = reason or self._distrust(args)
        taken: tuple[Any, ...] = ()
        if not reason:
            try:
                ours = self._bound(ours)
                if "cuda" in asked_for and not (row.completes_extension or row.runs_once or is_dynamo_compiling()):
                    ours = partial(trust.unless_untrusted, ours)
                taken = (ours(*args, **kwargs),)
            except (Declined, trust.Untrusted) as declined:
                reason, taken = declined.args[0], declined.args[1:]
            except Exception as error:
                # An error is how a checkpoint ends its second run early.
                if row.runs_once or type(error).__module__ == "torch.utils.checkpoint":
                    raise
                # The original takes more than ours, or has its own words for what is wrong.
                reason = f"boxwood raised {type(error).__name__}"
        self._outside_trace("count", reason)
        return taken

    def _bound(self, ours: Function) -> Function:
        return partial(ours, self.redirect.original) if self.row.takes_original else ours

    def _unfit(self, situation: str, args: tuple[Any, ...], kwargs: dict[str, Any], asked_for: Collection[str]) -> str:
        """What keeps ours from giving the original's answer to this call, if anything does."""
        works_with = self.row.works_with
        if situation in (_EXPORTED, _TRACED, _INTERCEPTED):
            return situation
        if situation == _TRANSFORMED and "torch.func" not in works_with:
            return "it is under torch.func or forward-mode differentiation"
        if is_dynamo_compiling() and "torch.compile" not in works_with:
            return "it is being compiled"
        reads, ends_on_host = self.row.reads, self.row.ends_on_host
        if ends_on_host is not None and ends_on_host(*args, **kwargs):
            asked_for = (*asked_for, "cuda")
        has_tensor = reads is not None
        for value in flatten([*args, *kwargs.values()] if reads is None else reads(*args, **kwargs)):
            if isinstance(value, torch.fx.Proxy):
                return _TRACED
            if not isinstance(value, Tensor):
                continue
            has_tensor = True
            if type(value) is not Tensor and type(value) is not torch.nn.Parameter:
                return "a tensor is of a subclass"
            if not devices.is_ours(value, asked_for):
                return devices.reason(value)
            if "gradients" not in works_with and value.requires_grad and torch.is_grad_enabled():
                return "it wants a gradient"
            if "autocast" not in works_with and torch.is_autocast_enabled(value.device.type):
                return "it is under autocast"
        return "" if has_tensor else "its arguments are not tensors"

    def _distrust(self, args: tuple[Any, ...]) -> str:
        if is_dynamo_compiling():
            # Tracing the helpers afterwards only compares them, so that the compiler starts again if one is exchanged.
            return str(self._outside_trace("obstacle")) or self._override(args)
        return self._override(args) or self._failure()

    def _override(self, args: tuple[Any, ...]) -> str:
        if not is_dynamo_compiling():
            for operator in self._operators:
                if overrides.has_users_kernel(operator) or overrides.has_users_operator(operator):
                    return f"the program has its own kernel for {operator}"
            if alias := overrides.exchanged_module(self.redirect.original):
                return f"the program has its own {self.row.module}.{alias}"
        for helper in self._helpers:
            if helper.is_overridden(args):
                return f"the program has its own {helper.name}"
        return ""

    def _failure(self) -> str:
        """Two threads may both run the trial, since one that waited for a lock could wait for ever after a fork."""
        if self._verdict is None:
            calls, forms = self.row.trial, list(map(self._bound, self.row.forms))
            self._verdict = trial.failure(self.redirect.original, forms, calls) if calls else ""
        return self._verdict

    def _outside_trace(self, method: str, *args: str) -> Any:
        """Calls one of the methods below. They answer in strings, which a compiler can keep as constants."""
        if is_dynamo_compiling():
            from boxwood._integrations.replacing.compiling import call_replacement

            return call_replacement(self._number, method, *args)
        return getattr(self, method)(*args)

    def situation(self) -> str:
        """Within a trace, older versions of torch would take `torch.compile` for an export."""
        if trial.thread.is_on_trial:
            return _ON_TRIAL
        if torch.compiler.is_exporting():
            return _EXPORTED
        if private.is_watched() and (torch.jit.is_tracing() or _records_a_graph()):
            return _TRACED
        if overrides.has_users_mode():
            return _INTERCEPTED
        return _TRANSFORMED if private.transforms_are_active() or private.in_forward_mode() else ""

    def count(self, reason: str) -> str:
        counts.add(self._library, self.row.name, reason)
        return reason

    def obstacle(self) -> str:
        """What would send even a fitting call to the original. The trial runs now if it has not yet."""
        return self._override(()) or self._failure()


def _records_a_graph() -> bool:
    """As `make_fx` does. The module takes long to import."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None
