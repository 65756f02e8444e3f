"""The report of `boxwood run --report`, which sums over all the command's processes."""

from collections import Counter
from pathlib import Path

from boxwood._integrations import counts

_NOTHING = (
    "boxwood run: no process was patched. None imported a library that boxwood knows, or none ran boxwood's "
    "sitecustomize, which `python -I`, -E, -S and a new PYTHONPATH prevent."
)


def report(folder: Path) -> str:
    lines, is_any_patched = [], False
    for library, calls in sorted(counts.in_folder(folder).items()):
        notes = calls.pop(counts.NOTES, Counter())
        processes = notes.pop(counts.PATCHED, 0)
        is_any_patched |= bool(processes or calls)
        where = f" in {processes} process{'es' * (processes > 1)}" if processes else ""
        lines.append(f"boxwood run: {library} was {'patched' if processes or calls else 'not patched'}{where}")
        lines += [f"  {line}" for line in [*sorted(notes), *counts.describe(calls)]]
        if processes and not calls:
            lines.append("  No call reached boxwood.")
    return "\n".join(lines if is_any_patched else [*lines, _NOTHING])
