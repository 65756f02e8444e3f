"""A way out of `torch.compile`'s trace, for what a replacement does beside its arithmetic.

Importing this loads torch's compiler, which takes a second. So it is imported only from within a trace.
"""

from typing import Any

import torch

from boxwood._integrations.replacing.replacement import REPLACEMENTS


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def call_replacement(number: int, method: str, *args: str) -> Any:
    """Runs once, while the graph is traced. Only constants can be passed to it."""
    return getattr(REPLACEMENTS[number], method)(*args)
