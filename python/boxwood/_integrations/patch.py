"""The handle of a reversible change to another library."""

import threading
from collections.abc import Callable, Collection
from typing import TypeAlias

Undo: TypeAlias = Callable[[], None]
Steps: TypeAlias = dict[str, Callable[[], Undo]]
"""Changes, by their descriptions."""

LOCK = threading.RLock()
"""Held while any patch is applied or undone. Its holder must not import, since imports wait for it."""


class Patch:
    """What one of the `patch_*` functions has changed. Printing it lists that.

    As a context manager, it undoes on exit what the call in the `with` statement added. What an earlier call asked for
    stays, and so does what another thread has asked for since.
    """

    __module__ = "boxwood"

    def __init__(self, target: str, describe: Callable[[list[str]], list[str]] = list) -> None:
        """`describe` makes the lines that are printed, from the descriptions of the steps in force."""
        self._target, self._describe = target, describe
        self._undos: dict[str, Undo] = {}
        # A step is in force while one of these wants it: a call that opened no block, the last call of each thread,
        # which may yet open one, the open blocks with their threads, and other handles.
        self._lasting: set[str] = set()
        self._last_calls: dict[int, set[str]] = {}
        self._blocks: list[tuple[int, set[str]]] = []
        self._holds: dict[object, set[str]] = {}

    def _apply(self, steps: Steps) -> "Patch":
        """Takes the steps, by description, that are not in force yet: all of them or none."""
        with LOCK:
            thread = threading.get_ident()
            # A call inside a block ends with that block.
            around = [wanted for owner, wanted in self._blocks if owner == thread]
            (around[-1] if around else self._lasting).update(self._last_calls.pop(thread, ()))
            try:
                self._last_calls[thread] = self._take(steps)
            finally:
                self._undo_unwanted()
        return self

    def _hold(self, steps: Steps) -> Undo:
        """Like `_apply`, but the steps are wanted until the result is called, whatever blocks begin and end."""
        key = object()

        def release() -> None:
            with LOCK:
                self._holds.pop(key, None)
                self._undo_unwanted()

        with LOCK:
            try:
                self._holds[key] = self._take(steps)
            finally:
                self._undo_unwanted()
        return release

    def _take(self, steps: Steps) -> set[str]:
        for description, step in steps.items():
            if description not in self._undos:
                self._undos[description] = step()
        return set(steps)

    def _wishes(self) -> list[set[str]]:
        return [
            self._lasting,
            *self._last_calls.values(),
            *self._holds.values(),
            *(wanted for _, wanted in self._blocks),
        ]

    def _undo_unwanted(self) -> None:
        wanted = set[str]().union(*self._wishes())
        for description in reversed(list(self._undos)):
            if description not in wanted:
                self._undos.pop(description)()

    def _forget_all_but(self, descriptions: Collection[str]) -> None:
        """Drops the other steps without undoing them."""
        self._undos = {description: undo for description, undo in self._undos.items() if description in descriptions}
        for wanted in self._wishes():
            wanted.intersection_update(self._undos)

    def undo(self) -> None:
        """Restores everything. Doing so twice is harmless."""
        with LOCK:
            for wanted in self._wishes():
                wanted.clear()
            self._last_calls.clear()
            self._undo_unwanted()

    def __enter__(self) -> "Patch":
        with LOCK:
            thread = threading.get_ident()
            # The handle may have come from another thread.
            caller = thread if thread in self._last_calls else next(reversed(self._last_calls), thread)
            self._blocks.append((thread, self._last_calls.pop(caller, set())))
        return self

    def __exit__(self, *_exception: object) -> None:
        with LOCK:
            thread = threading.get_ident()
            if own := [nth for nth, (owner, _) in enumerate(self._blocks) if owner == thread]:
                self._last_calls.pop(thread, None)
            # Some frameworks leave a block on another thread than they entered it on.
            del self._blocks[own[-1] if own else -1]
            self._undo_unwanted()

    def __repr__(self) -> str:
        with LOCK:
            steps = list(self._undos)
        if not steps:
            return f"boxwood patch of {self._target}: not in force"
        return "\n  ".join([f"boxwood patch of {self._target}:", *self._describe(steps)])
