"""The module that stands in for `sam2._C`."""

from types import ModuleType

from torch import Tensor

from boxwood import ops
from boxwood._integrations import supplying


def _components(masks: Tensor) -> list[Tensor]:
    return list(ops.connected_components(masks))


def fill(module: ModuleType) -> None:
    supplying.fill("SAM", module, {"get_connected_componnets": _components})  # sam2 spells it so.
