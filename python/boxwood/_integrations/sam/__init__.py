"""The patch of the packages `segment_anything` and `sam2`. This file imports neither those nor torch."""

from types import ModuleType

from boxwood._integrations.extensions import WithExtensions
from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.row import Row

_MODULES = [
    "segment_anything.automatic_mask_generator",
    "segment_anything.modeling.sam",
    "segment_anything.predictor",
    "segment_anything.utils.amg",
    "sam2.automatic_mask_generator",
    "sam2.sam2_image_predictor",
    "sam2.utils.amg",
    "sam2.utils.transforms",
]


def _rows_in(_module: ModuleType) -> list[Row]:
    from boxwood._integrations.sam.packages import ROWS

    return ROWS


_LIBRARY = WithExtensions("SAM", _MODULES, _rows_in, {"sam2._C": "sam.extension"})


def library() -> Library:
    return _LIBRARY
