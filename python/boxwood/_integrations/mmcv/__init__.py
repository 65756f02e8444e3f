"""Supplies the compiled extensions of mmcv, of deformable attention and of DCNv3 to programs that have none.

Nothing here imports torch or mmcv. The other files of this folder are imported when a program asks for what they hold.
"""

from types import ModuleType

from boxwood._integrations import counts
from boxwood._integrations.extensions import WithExtensions, is_supplied
from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.row import Row

_EXTENSIONS = {
    "mmcv._ext": "mmcv.extension",
    "MultiScaleDeformableAttention": "mmcv.attention",
    "groundingdino._C": "mmcv.attention",
    "DCNv3": "mmcv.dcnv3",
}

# These modules call their extension only on a GPU, and a slow function elsewhere.
WITH_FALLBACK = ["mmcv.ops.multi_scale_deform_attn", "groundingdino.models.GroundingDINO.ms_deform_attn"]
# These have faults of their own on top of the extension.
_WITH_FAULTS = ["mmcv.ops.nms", "mmcv.ops.deform_conv", "mmcv.ops.diff_iou_rotated"]


def _rows_in(module: ModuleType) -> list[Row]:
    if module.__name__ in _WITH_FAULTS and not is_supplied(getattr(module, "ext_module", None)):
        counts.note(_LIBRARY.name, "mmcv._ext keeps its own code: one is installed")
        return []
    from boxwood._integrations.mmcv.rows import ROWS

    return ROWS


_LIBRARY = WithExtensions("mmcv", [*WITH_FALLBACK, *_WITH_FAULTS], _rows_in, _EXTENSIONS)


def library() -> Library:
    return _LIBRARY
