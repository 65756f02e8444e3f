"""The rows of the benchmark. Each file here holds one operator family and lists its rows in `ROWS`."""

import importlib
import pkgutil

from ..row import Row


def all_rows() -> dict[str, Row]:
    """Every row by name, in the order shown."""
    families = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {row.name: row for family in families for row in family.ROWS}
