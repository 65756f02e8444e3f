"""The handle of a reversible change to another library."""

from collections.abc import Callable
from typing import TypeAlias

Undo: TypeAlias = Callable[[], None]


def replace_attribute(owner: object, name: str, replacement: object) -> Undo:
    original = getattr(owner, name)
    setattr(owner, name, replacement)

    def undo() -> None:
        # What someone else has put there since is theirs to remove.
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)

    return undo


class Patch:
    """What `patch_torchvision` or `patch_transformers` has changed. Printing it lists that.

    As a context manager, it undoes on exit what the call in the `with` statement added, and leaves earlier calls' work.
    """

    __module__ = "boxwood"

    def __init__(self, target: str) -> None:
        self._target = target
        self._undos: dict[str, Undo] = {}
        self._before_last_call = 0
        self._entered: list[int] = []

    def _apply(self, steps: dict[str, Callable[[], Undo]]) -> "Patch":
        """Takes the steps, by description, that are not in force yet: all of them or none."""
        self._before_last_call = len(self._undos)
        try:
            for description, step in steps.items():
                if description not in self._undos:
                    self._undos[description] = step()
        except BaseException:
            self._roll_back(self._before_last_call)
            raise
        return self

    def _roll_back(self, remaining: int) -> None:
        while len(self._undos) > remaining:
            self._undos.popitem()[1]()

    def undo(self) -> None:
        """Restores everything. Doing so twice is harmless."""
        self._roll_back(0)

    def __enter__(self) -> "Patch":
        self._entered.append(self._before_last_call)
        return self

    def __exit__(self, *_exception: object) -> None:
        self._roll_back(self._entered.pop())

    def __repr__(self) -> str:
        if not self._undos:
            return f"boxwood patch of {self._target}: not in force"
        return "\n  ".join([f"boxwood patch of {self._target}:", *self._undos])
