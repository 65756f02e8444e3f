"""Tells an export from a compilation, for the replacements that `torch.compile` traces.

Importing this loads torch's compiler, which takes a second. So the operators themselves do not use it.
"""

import torch


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """Asked outside the trace, within which older versions of torch say yes to `torch.compile` too."""
    return torch.compiler.is_exporting()
