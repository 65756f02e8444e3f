"""The calls that are checked: each module here has a function `cases(draw)` for its family of operators.

They are small, but cross the borders of maps and fill no vector or warp evenly.
"""

import pkgutil
from importlib import import_module

from boxwood._check.case import Case, Draw


def all_cases() -> list[Case]:
    modules = [import_module(f"{__name__}.{entry.name}") for entry in pkgutil.iter_modules(__path__)]
    return [case for module in modules for case in module.cases(Draw())]
