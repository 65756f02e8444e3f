"""Runs the comparisons, and prints them as a table."""

from collections.abc import Sequence

import torch

from boxwood._check import comparison
from boxwood._check.case import Case

_DTYPES = {name: getattr(torch, name) for name in ("float16", "bfloat16", "float32", "float64")}
_LAYOUTS = {torch.contiguous_format: "contiguous", torch.channels_last: "channels-last"}


def devices_present() -> list[str]:
    return ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def check(cases: Sequence[Case], devices: Sequence[str], launch: comparison.Launch = comparison.directly) -> bool:
    """Whether every comparison passed."""
    print("Each cell is the error forward / backward, as a share of what is allowed.")
    failures: list[str] = []
    for device in devices:
        print(f"\n{_describe(device)}")
        _print_line("operator", "layout", list(_DTYPES))
        for case in cases:
            for layout in case.layouts:
                cells = [_cell(case, device, dtype, layout, launch, failures) for dtype in _DTYPES]
                _print_line(case.name, _LAYOUTS[layout], cells)
    print("", *failures, f"{len(failures)} FAILED" if failures else "All passed.", sep="\n")
    return not failures


def _cell(
    case: Case, device: str, dtype: str, layout: torch.memory_format, launch: comparison.Launch, failures: list[str]
) -> str:
    try:
        forward, *gradients = comparison.errors(case, device, _DTYPES[dtype], layout, launch)
    except Exception as error:  # The rest of the table shows how far the fault reaches.
        problem = f"{type(error).__name__}: {error}"
    else:
        shares = {"forward": forward} | ({"backward": max(gradients)} if gradients else {})
        problem = ", ".join(
            f"{name} is {share:.3g} times as far off as allowed" for name, share in shares.items() if share > 1
        )
        if not problem:
            return "ok " + " / ".join(f"{share:.0%}" for share in shares.values())
    failures.append(f"{case.name} on {device}, {dtype}, {_LAYOUTS[layout]}: {problem}")
    return "FAILED"


def _describe(device: str) -> str:
    is_card = device.startswith("cuda") and torch.cuda.is_available()
    return f"{device} ({torch.cuda.get_device_name(device)})" if is_card else device


def _print_line(operator: str, layout: str, cells: list[str]) -> None:
    print(f"{operator:<32}{layout:<15}{''.join(f'{cell:<15}' for cell in cells)}".rstrip(), flush=True)
