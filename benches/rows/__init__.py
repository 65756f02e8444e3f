"""The rows of the benchmark and the shapes of the sweep. An operator joins both by adding one file here.

A file may define these names, and everything else is derived from them:

- `ROWS`, a list of `Row`. Those marked `with_headline` also go into the first table and the chart.
- `SWEEP`, a dictionary from a name to a `Draw` of random shapes.
- `MODEL_SWEEP`, the same for shapes that real models give, on which boxwood must not be slower than its peer.
- `CLIFFS`, a dictionary from a name to a `MakeCliff`, for the sweep too.
- `PEER_PACKAGES`, the distributions beyond torch, torchvision and NumPy whose versions a result should record.
"""

import importlib
import pkgutil
from types import ModuleType

from ..row import Draw, MakeCliff, Row


def _families() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]


def all_rows() -> dict[str, Row]:
    """Every row by name, in the order shown."""
    return {row.name: row for family in _families() for row in getattr(family, "ROWS", [])}


def all_draws() -> dict[str, Draw]:
    return {name: draw for family in _families() for name, draw in getattr(family, "SWEEP", {}).items()}


def all_model_draws() -> dict[str, Draw]:
    return {name: draw for family in _families() for name, draw in getattr(family, "MODEL_SWEEP", {}).items()}


def all_cliffs() -> dict[str, MakeCliff]:
    return {name: make for family in _families() for name, make in getattr(family, "CLIFFS", {}).items()}


def peer_packages() -> set[str]:
    return {name for family in _families() for name in getattr(family, "PEER_PACKAGES", [])}
