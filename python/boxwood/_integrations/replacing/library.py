"""The patch of one library: finds the functions of its rows as their modules are imported, and switches them."""

import fnmatch
import inspect
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from boxwood import _arguments
from boxwood._integrations import counts, importing
from boxwood._integrations.patch import LOCK, Patch, Steps, Undo
from boxwood._integrations.replacing.row import Row, takes_the_parameters

if TYPE_CHECKING:
    from boxwood._integrations.replacing.replacement import Replacement

UNLISTED = "unlisted"
"""Begins the description of a step that printing the handle leaves out."""


def device_types(cuda: bool) -> tuple[str, ...]:
    """What the `cuda` argument of a patch asks for."""
    return ("cpu", "cuda") if _arguments.flag("cuda", cuda) else ("cpu",)


class Library:
    """`rows_in` is asked about each module that matches one of the glob patterns in `modules`, once it is imported.
    Rows of other modules are ignored.

    `more_steps` gives what else the patch does, from the types of device that it is asked to cover.
    """

    def __init__(
        self,
        name: str,
        modules: Collection[str],
        rows_in: Callable[[ModuleType], Iterable[Row]],
        more_steps: Callable[[tuple[str, ...]], Steps] = lambda _: {},
    ) -> None:
        self.name, self._modules, self._rows_in, self._more_steps = name, modules, rows_in, more_steps
        self._watched = re.compile("|".join(map(fnmatch.translate, modules)))
        self.handle = Patch(name, self.describe)
        self.devices: tuple[str, ...] = ()
        """The types of device on which the patch is in force."""
        self._replacements: dict[FunctionType, Replacement] = {}
        self._lasting: set[FunctionType] = set()
        self._found: dict[str, Replacement | str] = {}
        """By the name of each row that has been looked for: its replacement, or why it has none."""
        self._seen: set[str] = set()

    def patch(self, cuda: bool) -> Patch:
        self.handle._apply(self._steps(cuda))
        self._search_imported()
        return self.handle

    def hold(self, cuda: bool) -> Undo:
        """Patches on behalf of another handle, which then undoes only its own share."""
        release = self.handle._hold(self._steps(cuda))
        self._search_imported()
        return release

    def _steps(self, cuda: bool) -> Steps:
        devices = device_types(cuda)
        steps: Steps = {f"{device.upper()} tensors": partial(self._cover, device) for device in devices}
        return steps | {UNLISTED: self._watch_imports} | self._more_steps(devices)

    def _cover(self, device: str) -> Undo:
        self._set_devices((*self.devices, device))
        return lambda: self._set_devices(tuple(other for other in self.devices if other != device))

    def _set_devices(self, devices: tuple[str, ...]) -> None:
        self.devices = devices
        for function, replacement in self._replacements.items():
            replacement.redirect.switch(bool(devices) or function in self._lasting)

    def devices_for(self, _args: tuple[Any, ...]) -> Collection[str]:
        return self.devices

    def _is_watched(self, module: str) -> bool:
        return self._watched.match(module) is not None

    def _watch_imports(self) -> Undo:
        return importing.after_import(self._is_watched, self._search)

    def _search_imported(self) -> None:
        """Never under the lock: this waits for imports on other threads, which may be waiting for the lock."""
        for module in importing.imported(self._is_watched):
            self._search(module)

    def _search(self, module: ModuleType) -> None:
        """A module that would import without boxwood must not fail for it."""
        self._seen.add(module.__name__)
        try:
            for row in self._rows_in(module):
                if row.module == module.__name__:
                    function = _function_of(row, module)
                    self._record(row.name, function if isinstance(function, str) else self.replace(row, function))
        except Exception as error:
            # A compiled mmcv, for one, often sits on a torch that is too old for us.
            self._record(module.__name__, f"boxwood's operators do not load: {error!r}")

    def _record(self, name: str, found: "Replacement | str") -> None:
        self._found[name] = found
        if isinstance(found, str):
            counts.note(self.name, _left_alone(name, found))

    def replace(self, row: Row, function: FunctionType, lasting: bool = False) -> "Replacement":
        """If `lasting`, calls come to the replacement even while the library's own patch is not in force."""
        from boxwood._integrations.replacing.replacement import Replacement

        with LOCK:
            if function not in self._replacements:
                self._replacements[function] = Replacement(self.name, row, function, self.devices_for)
            if lasting or row.completes_extension:
                self._lasting.add(function)
            self._set_devices(self.devices)
            return self._replacements[function]

    def describe(self, steps: list[str]) -> list[str]:
        lines, calls = [step for step in steps if not step.startswith(UNLISTED)], counts.in_this_process(self.name)
        for name, found in self._found.copy().items():
            obstacle = found if isinstance(found, str) else found.obstacle()
            if obstacle:
                lines.append(_left_alone(name, obstacle))
            elif name not in calls:
                lines.append(name if isinstance(found, str) or found.row.ours else f"{name}, for export")
        waiting = [pattern for pattern in self._modules if not fnmatch.filter(self._seen.copy(), pattern)]
        return [*lines, *counts.describe(calls), *(f"{pattern}, once it is imported" for pattern in waiting)]


def _left_alone(name: str, reason: str) -> str:
    return f"{name} keeps its own code: {reason}"


def _function_of(row: Row, module: ModuleType) -> FunctionType | str:
    """The function that the library defined, inside any wrappers, which go on running. Or why there is none."""
    found: Any = module
    for name in row.where.partition(":")[2].split("."):
        if (found := getattr(found, name, None)) is None:
            return "this version does not have it"
    found = inspect.unwrap(found)
    if not isinstance(found, FunctionType) or found.__globals__ is not vars(module) or found.__code__.co_name != name:
        return "something else has replaced it"
    if not all(takes_the_parameters(form, row.takes_original, found) for form in row.forms):
        return "its parameters are not those that boxwood knows"
    return found
