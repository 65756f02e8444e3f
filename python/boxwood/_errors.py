"""The package's one exception, and the wording of its errors."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError, RuntimeError):
    """An argument is not acceptable. The message names it, what was expected and what came."""

    __module__ = "boxwood"


def refusal(argument: str, expected: str, got: object) -> InputError:
    """An error in the same words as the native ones."""
    return InputError(f"{argument}: expected {expected}, got {got}")


@contextmanager
def requiring(package: str, advice: str) -> Iterator[None]:
    """Gives `advice` if an import in the block fails for want of `package` itself, and not of what that needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(advice, name=package) from None
