"""What a row of the counts is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .plain import Plain

TRAINING_BATCHES = (2, 16)


@dataclass(frozen=True)
class Rivals:
    """Two ways to the same tensors. Only what happens inside these two functions is counted."""

    ours: Callable[[], Any]
    plain: Callable[[Plain], Any]


@dataclass(frozen=True)
class Job:
    """No count of ours may be above that of the plain kernels, and work must grow no faster than the batch."""

    name: str
    build: Callable[[int], Rivals]
    """Draws the input for so many images. Channels and pixels are fewer than in training, and the batch is not."""
    batches: Sequence[int] = (1,)
    share_of_instructions: float = 1
    most_registers: int | None = None
    most_bytes: int | None = None
    """Of working memory."""
    tolerance: float = 1e-4
    """For the relative difference of two float results. Others must be equal."""
