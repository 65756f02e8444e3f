"""The patch of the `rfdetr` package. This file imports neither that nor torch."""

from types import ModuleType

from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.row import Row

MODULE = "rfdetr.models.ops.functions.ms_deform_attn_func"
POSTPROCESS = "rfdetr.models.postprocess"


def _rows_in(_module: ModuleType) -> list[Row]:
    from boxwood._integrations.rfdetr import masks, sampling

    return [sampling.ROW, masks.ROW]


_LIBRARY = Library("rfdetr", [MODULE, POSTPROCESS], _rows_in)


def library() -> Library:
    return _LIBRARY
