"""The package's one exception."""


class InputError(ValueError, RuntimeError):
    """An argument is not acceptable. The message names it, what was expected and what came."""

    __module__ = "boxwood"


def refusal(argument: str, expected: str, got: object) -> InputError:
    """An error in the same words as the native ones."""
    return InputError(f"{argument}: expected {expected}, got {got}")
